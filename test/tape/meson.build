suites += {'tape': {'dependencies': [tapeflow_dep], 'sources': files(
  'changed_gradients_test.cpp',
  'custom_op_test.cpp',
  'derivatives_test.cpp',
  'long_tapes_test.cpp',
  'masks_test.cpp',
  'other_threads_test.cpp',
  'tape_test.cpp',
  'tools_test.cpp',
)}}
