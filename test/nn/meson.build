suites += {'nn': {'dependencies': [tapeflow_dep], 'sources': files(
  'module_test.cpp',
)}}
