library_sources += files(
  'convolution.cpp',
  'depthwise.cpp',
  'grouped.cpp',
  'narrow_groups.cpp',
  'packed_filter.cpp',
  'patches.cpp',
  'pooling.cpp',
  'window_loops.cpp',
  'windows.cpp',
  'winograd.cpp',
  'winograd_transforms.cpp',
)
