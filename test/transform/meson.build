suites += {'transform': {'dependencies': [tapeflow_dep], 'sources': files(
  'jacobian_test.cpp',
  'modes.cpp',
  'scan_test.cpp',
  'vmap_test.cpp',
)}}
