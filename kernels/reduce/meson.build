library_sources += files(
  'along_axis.cpp',
  'finishing_loops.cpp',
  'fold.cpp',
  'norm.cpp',
  'reduce.cpp',
  'sum_of_squares.cpp',
)
