"""Spectral indices and band combinations. Arrays in, arrays out."""
