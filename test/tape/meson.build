suites += {'tape': {'dependencies': [tapeflow_dep], 'sources': files(
  'custom_op_test.cpp',
  'derivatives_test.cpp',
  'tape_test.cpp',
  'tools_test.cpp',
)}}
