"""The plan for one image, and running it tile by tile. Needs no PyTorch."""
