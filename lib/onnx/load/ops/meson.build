onnx_sources += files(
  'control.cpp',
  'elementwise.cpp',
  'indexing.cpp',
  'loop.cpp',
  'normalization.cpp',
  'product.cpp',
  'random.cpp',
  'reduction.cpp',
  'sequence.cpp',
  'shape.cpp',
  'slicing.cpp',
)
