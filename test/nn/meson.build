suites += {'nn': {'dependencies': [tapeflow_dep], 'sources': files(
  'data_test.cpp',
  'module_test.cpp',
)}}
