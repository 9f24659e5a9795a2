suites += {'dispatch': {'dependencies': [tapeflow_dep], 'sources': files(
  'context_test.cpp',
  'op_definition_test.cpp',
)}}
