"""Resizing, the DCT, colour, inpainting and array helpers."""
