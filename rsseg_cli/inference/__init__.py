"""The window engine and its back ends."""
