suites += {'io': {'dependencies': [tapeflow_dep, zlib_dep], 'sources': files(
  'binary_test.cpp',
)}}
