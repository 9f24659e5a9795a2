library_sources += files(
  'assign_slice.cpp',
  'check_numerics.cpp',
  'ensure.cpp',
  'host_state.cpp',
  'print.cpp',
  'random.cpp',
  'random_keys.cpp',
  'random_state.cpp',
  'ref_variable_ops.cpp',
  'variable.cpp',
  'variable_ops.cpp',
)
