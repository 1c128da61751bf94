"""Inspecting, degrading and scoring files. Needs no PyTorch."""
