suites += {'core': {'dependencies': [tapeflow_dep], 'sources': files(
  'large_test.cpp',
  'memory_test.cpp',
  'tensor_test.cpp',
)}}
