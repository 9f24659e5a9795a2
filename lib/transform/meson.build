library_sources += files(
  'batch.cpp',
  'batched_branch.cpp',
  'batched_custom_gradient.cpp',
  'batched_loop.cpp',
  'batched_replay.cpp',
  'jacobian.cpp',
  'linear_backward.cpp',
  'linear_map.cpp',
  'scan.cpp',
  'transpose.cpp',
  'unit_vectors.cpp',
  'vmap.cpp',
)
