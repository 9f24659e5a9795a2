suites += {'transform': {'dependencies': [tapeflow_dep], 'sources': files(
  'attach_gradient_test.cpp',
  'gradient_corners_test.cpp',
  'jacobian_test.cpp',
  'like_eager_test.cpp',
  'modes.cpp',
  'nests_test.cpp',
  'rounding_test.cpp',
  'scan_test.cpp',
  'unchosen_examples_test.cpp',
  'unit_vectors_test.cpp',
  'vmap_test.cpp',
)}}
