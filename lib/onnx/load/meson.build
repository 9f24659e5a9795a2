onnx_sources += files(
  'attributes.cpp',
  'interpreter.cpp',
  'layout.cpp',
  'liveness.cpp',
  'load.cpp',
  'onnx_model.cpp',
  'origins.cpp',
  'reader.cpp',
  'stored_tensor.cpp',
  'translation.cpp',
  'value.cpp',
  'weights.cpp',
)

subdir('fusion')
subdir('ops')
