library_sources += files(
  'broadcast.cpp',
  'constant.cpp',
  'gather.cpp',
  'index.cpp',
  'join.cpp',
  'picking.cpp',
  'rearrange.cpp',
  'scatter.cpp',
  'search.cpp',
  'sequence.cpp',
  'shape.cpp',
  'slice.cpp',
)
