library_sources += files(
  'activation.cpp',
  'arithmetic.cpp',
  'binary_math.cpp',
  'comparison.cpp',
  'identity.cpp',
  'math.cpp',
  'special.cpp',
  'trigonometry.cpp',
)
