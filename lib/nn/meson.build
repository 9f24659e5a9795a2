library_sources += files(
  'attention_layer.cpp',
  'convolution_layers.cpp',
  'initializers.cpp',
  'layer_tools.cpp',
  'layers.cpp',
  'module.cpp',
  'module_tree.cpp',
  'normalization_layers.cpp',
  'recurrent_layers.cpp',
  'summary.cpp',
)
