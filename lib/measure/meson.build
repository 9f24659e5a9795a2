library_sources += files(
  'benchmark.cpp',
  'memory.cpp',
  'profiler.cpp',
  'runtime.cpp',
)
