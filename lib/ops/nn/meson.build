library_sources += files(
  'attention.cpp',
  'attention_formula.cpp',
  'normalization/batch_norm.cpp',
  'bias_add.cpp',
  'channels.cpp',
  'convolution.cpp',
  'normalization/layer_norm.cpp',
  'losses.cpp',
  'pooling.cpp',
  'softmax.cpp',
  'windows.cpp',
)
