"""Sampling, augmentation, losses, the loop and recipes."""
