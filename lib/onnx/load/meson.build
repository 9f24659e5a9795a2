onnx_sources += files(
  'attributes.cpp',
  'extent.cpp',
  'fusion.cpp',
  'interpreter.cpp',
  'layout.cpp',
  'liveness.cpp',
  'load.cpp',
  'onnx_model.cpp',
  'pattern.cpp',
  'reader.cpp',
  'stored_tensor.cpp',
  'translation.cpp',
  'value.cpp',
  'weights.cpp',
)

subdir('ops')
