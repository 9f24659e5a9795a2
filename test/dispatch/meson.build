suites += {'dispatch': {'dependencies': [tapeflow_dep], 'sources': files(
  'context_test.cpp',
  'custom_op_test.cpp',
  'op_definition_test.cpp',
)}}
