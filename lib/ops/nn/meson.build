library_sources += files(
  'attention.cpp',
  'attention_formula.cpp',
  'bias_add.cpp',
  'channels.cpp',
  'convolution.cpp',
  'dropout.cpp',
  'losses.cpp',
  'normalization/batch_norm.cpp',
  'normalization/layer_norm.cpp',
  'pooling.cpp',
  'softmax.cpp',
  'windows.cpp',
)
