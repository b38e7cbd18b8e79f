"""Exporting a model's networks to ONNX."""
