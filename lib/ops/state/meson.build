library_sources += files(
  'check_numerics.cpp',
  'host_state.cpp',
  'print.cpp',
  'random.cpp',
  'random_state.cpp',
  'variable.cpp',
)
