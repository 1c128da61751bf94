"""Model files: ONNX graphs, reduced precision, and foreign checkpoints."""
