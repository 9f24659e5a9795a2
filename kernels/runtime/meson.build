# The `tapeflow` command compiles this file too.
processors_source = files('processors.cpp')

library_sources += processors_source + files(
  'address_space.cpp',
  'blas_threads.cpp',
  'blas_turn.cpp',
  'parallel.cpp',
  'scratch.cpp',
  'thread_pool.cpp',
)
