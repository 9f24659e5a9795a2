suites += {'process': {'dependencies': [tapeflow_dep, openblas_dep, dependency('openmp')], 'sources': files(
  'process_test.cpp',
)}}
