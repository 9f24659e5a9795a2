library_sources += files(
  'layout.cpp',
  'lower.cpp',
  'plan.cpp',
  'program.cpp',
)
