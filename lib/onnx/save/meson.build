onnx_sources += files(
  'array.cpp',
  'call.cpp',
  'elementwise.cpp',
  'indexing.cpp',
  'nn.cpp',
  'product.cpp',
  'reduce.cpp',
  'save.cpp',
  'translator.cpp',
  'value.cpp',
  'windows.cpp',
  'writer.cpp',
)
