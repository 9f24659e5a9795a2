suites += {'nn': {'dependencies': [tapeflow_dep], 'sources': files(
  'data_test.cpp',
  'layers_test.cpp',
  'modes_test.cpp',
  'module_test.cpp',
)}}
