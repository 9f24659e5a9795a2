suites += {'tape': {'dependencies': [tapeflow_dep], 'sources': files(
  'derivatives_test.cpp',
)}}
