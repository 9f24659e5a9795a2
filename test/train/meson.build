suites += {'train': {'dependencies': [tapeflow_dep], 'sources': files(
  'fit_test.cpp',
)}}
