library_sources += files(
  'list_sighting.cpp',
)
