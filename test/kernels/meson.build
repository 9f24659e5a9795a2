suites += {'kernels': {'dependencies': internal_dep, 'sources': files(
  'convolution_test.cpp',
  'elementwise_test.cpp',
  'gemm_test.cpp',
  'parallel_test.cpp',
  'fused_test.cpp',
  'random_test.cpp',
  'reduce_test.cpp',
)}}
