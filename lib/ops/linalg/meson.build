library_sources += files(
  'diagonal.cpp',
  'einsum.cpp',
  'equation.cpp',
  'factor.cpp',
  'matmul.cpp',
  'matrices.cpp',
  'solve.cpp',
  'spectral_gaps.cpp',
)
