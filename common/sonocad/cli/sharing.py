"""`pack` and `onnx`."""

COMMANDS = ()
