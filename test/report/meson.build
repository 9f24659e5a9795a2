suites += {'report': {'dependencies': [tapeflow_dep], 'sources': files(
  'feedback_test.cpp',
)}}
