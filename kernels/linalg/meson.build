library_sources += files(
  'generic_basis.cpp',
  'lapack.cpp',
  'spectrum.cpp',
  'substitution.cpp',
  'triangular.cpp',
)
