library_sources += files(
  'lapack.cpp',
  'spectrum.cpp',
)
