library_sources += files(
  'elimination.cpp',
  'exponential.cpp',
  'generic_basis.cpp',
  'lapack.cpp',
  'lapack_solve.cpp',
  'lu.cpp',
  'matrix_functions.cpp',
  'pseudoinverse.cpp',
  'spectrum.cpp',
  'substitution.cpp',
  'triangular.cpp',
  'tridiagonal.cpp',
)
