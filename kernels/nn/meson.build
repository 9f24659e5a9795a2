library_sources += files(
  'attention.cpp',
  'normalization.cpp',
  'normalization_loops.cpp',
  'recurrent.cpp',
  'resize.cpp',
  'schedule.cpp',
  'softmax.cpp',
  'softmax_loops.cpp',
  'update.cpp',
)
