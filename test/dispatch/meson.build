suites += {'dispatch': {'dependencies': [tapeflow_dep], 'sources': files(
  'op_definition_test.cpp',
)}}
