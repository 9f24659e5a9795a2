library_sources += files(
  'batching_rules.cpp',
  'cholesky_grad.cpp',
  'diagonal.cpp',
  'einsum.cpp',
  'equation.cpp',
  'factor.cpp',
  'lu_forms.cpp',
  'matmul.cpp',
  'matrices.cpp',
  'matrix_forms.cpp',
  'solve.cpp',
  'spectral_gaps.cpp',
)
