library_sources += files(
  'cumulative.cpp',
  'norm.cpp',
  'order.cpp',
  'reduction.cpp',
  'statistics.cpp',
)
