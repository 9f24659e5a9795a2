library_sources += files(
  'axis.cpp',
  'batching.cpp',
  'extents.cpp',
  'folding.cpp',
  'gradient.cpp',
  'gradient_sum.cpp',
  'op.cpp',
  'operand.cpp',
  'slicing.cpp',
)
