library_sources += files(
  'custom_gradient.cpp',
  'outside_uses.cpp',
  'recompute.cpp',
  'result_uses.cpp',
)
