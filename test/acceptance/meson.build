suites += {'acceptance': {'dependencies': [tapeflow_dep], 'sources': files(
  'compiled_test.cpp',
  'defaults_test.cpp',
  'models_test.cpp',
  'numerics_test.cpp',
  'science_test.cpp',
  'tables_test.cpp',
  'transforms_test.cpp',
)}}
