suites += {'process': {'dependencies': [tapeflow_dep, openblas_dep, dependency('openmp')], 'sources': files(
  'endurance_test.cpp',
  'process_test.cpp',
)}}
