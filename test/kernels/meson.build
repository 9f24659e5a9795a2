suites += {'kernels': {'dependencies': internal_dep, 'sources': files(
  'gemm_test.cpp',
  'parallel_test.cpp',
  'reduce_test.cpp',
)}}
