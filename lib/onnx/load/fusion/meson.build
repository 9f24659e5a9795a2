onnx_sources += files(
  'attention.cpp',
  'fusion.cpp',
  'gelu.cpp',
  'normalization.cpp',
  'pattern.cpp',
)
