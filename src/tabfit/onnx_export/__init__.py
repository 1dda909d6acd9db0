"""A model as one ONNX file, recorded by running its own prediction code on traced arrays."""
