library_sources += files(
  'layout.cpp',
  'lower.cpp',
  'plan.cpp',
  'product.cpp',
  'program.cpp',
  'summed_results.cpp',
)

subdir('passes')
