suites += {'kernels': {'dependencies': [internal_dep], 'sources': files(
  'convolution/convolution_test.cpp',
  'elementwise/chain_test.cpp',
  'elementwise/elementwise_test.cpp',
  'movement/strided_axes_test.cpp',
  'movement/strided_copy_test.cpp',
  'nn/fused_test.cpp',
  'product/batches_test.cpp',
  'product/gemm_test.cpp',
  'random/random_test.cpp',
  'reduce/reduce_test.cpp',
  'runtime/parallel_test.cpp',
  'runtime/scratch_test.cpp',
)}}
