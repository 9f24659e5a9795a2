suites += {'graph': {'dependencies': [tapeflow_dep], 'sources': files(
  'gradients_test.cpp',
  'graph_test.cpp',
  'partly_known_test.cpp',
)}}
