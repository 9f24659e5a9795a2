suites += {'core': {'dependencies': [tapeflow_dep], 'sources': files(
  'large_test.cpp',
  'memory_test.cpp',
  'tensor_test.cpp',
)}}

tests_with_debug_info += files(
  'errors/location_test.cpp',
)
