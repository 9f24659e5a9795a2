library_sources += files(
  'activation.cpp',
  'arithmetic.cpp',
  'boost_math.cpp',
  'broadcast.cpp',
  'cast.cpp',
  'chain.cpp',
  'comparison.cpp',
  'incomplete.cpp',
  'scalar.cpp',
  'scalar_math.cpp',
  'special.cpp',
  'transcendental.cpp',
)
