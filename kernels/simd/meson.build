library_sources += files(
  'simd.cpp',
)
