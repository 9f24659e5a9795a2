suites += {'acceptance': {'dependencies': [tapeflow_dep], 'sources': files(
  'defaults_test.cpp',
  'numerics_test.cpp',
  'transforms_test.cpp',
)}}
