library_sources += files(
  'activation.cpp',
  'arithmetic.cpp',
  'broadcast.cpp',
  'cast.cpp',
  'chain.cpp',
  'comparison.cpp',
  'scalar.cpp',
  'scalar_math.cpp',
  'transcendental.cpp',
)
