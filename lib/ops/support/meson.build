library_sources += files(
  'axis.cpp',
  'extents.cpp',
  'gradient.cpp',
  'gradient_sum.cpp',
  'op.cpp',
  'operand.cpp',
)
