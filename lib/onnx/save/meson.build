onnx_sources += files(
)
