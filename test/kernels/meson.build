suites += {'kernels': {'dependencies': internal_dep, 'sources': files(
  'parallel_test.cpp',
  'reduce_test.cpp',
)}}
