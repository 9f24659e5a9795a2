library_sources += files(
  'generic_basis.cpp',
  'lapack.cpp',
  'spectrum.cpp',
)
