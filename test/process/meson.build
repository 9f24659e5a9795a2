suites += {'process': {'dependencies': [tapeflow_dep, openblas_dep, dependency('openmp')], 'sources': files(
  'address_space_test.cpp',
  'endurance_test.cpp',
  'process_test.cpp',
)}}
