suites += {'core': {'dependencies': [tapeflow_dep], 'sources': files(
  'memory_test.cpp',
  'tensor_test.cpp',
)}}
