library_sources += files(
  'attention.cpp',
  'lstm.cpp',
  'normalization.cpp',
  'normalization_loops.cpp',
  'schedule.cpp',
  'softmax.cpp',
  'softmax_loops.cpp',
  'update.cpp',
)
