"""Noise level, impulses, compression and spectra. Needs nothing but NumPy."""
