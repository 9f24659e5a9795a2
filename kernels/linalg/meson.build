library_sources += files(
  'elimination.cpp',
  'generic_basis.cpp',
  'lapack.cpp',
  'spectrum.cpp',
  'substitution.cpp',
  'triangular.cpp',
)
