library_sources += files(
  'address_space.cpp',
  'blas_threads.cpp',
  'blas_turn.cpp',
  'parallel.cpp',
  'scratch.cpp',
)
