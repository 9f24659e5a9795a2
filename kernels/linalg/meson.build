library_sources += files(
  'elimination.cpp',
  'generic_basis.cpp',
  'lapack.cpp',
  'lu.cpp',
  'spectrum.cpp',
  'substitution.cpp',
  'triangular.cpp',
)
