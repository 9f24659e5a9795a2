library_sources += files(
  'attention.cpp',
  'batch_norm.cpp',
  'bias_add.cpp',
  'channels.cpp',
  'convolution.cpp',
  'layer_norm.cpp',
  'losses.cpp',
  'pooling.cpp',
  'softmax.cpp',
  'windows.cpp',
)
