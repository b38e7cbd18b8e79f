"""Other programs' interfaces: MONAI Label, the model zoo, ONNX and DICOM."""
