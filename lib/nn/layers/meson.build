library_sources += files(
  'attention_layer.cpp',
  'convolution_layers.cpp',
  'dense.cpp',
  'layer_tools.cpp',
  'layers.cpp',
  'normalization_layers.cpp',
  'recurrent_layers.cpp',
)
