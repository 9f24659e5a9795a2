library_sources += files(
  'activation_layers.cpp',
  'attention_layer.cpp',
  'convolution_layers.cpp',
  'dense.cpp',
  'fused_recurrence.cpp',
  'layer_tools.cpp',
  'layers.cpp',
  'normalization_layers.cpp',
  'recurrent_layers.cpp',
)
