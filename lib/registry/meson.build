library_sources += files(
  'families.cpp',
  'registry.cpp',
)
