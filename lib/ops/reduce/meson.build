library_sources += files(
  'cumulative.cpp',
  'interpolation.cpp',
  'norm.cpp',
  'order.cpp',
  'reduction.cpp',
  'reduction_forms.cpp',
  'statistics.cpp',
)
