library_sources += files(
  'benchmark.cpp',
  'profiler.cpp',
)
