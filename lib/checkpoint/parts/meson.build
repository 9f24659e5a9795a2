library_sources += files(
  'contents.cpp',
  'destruction.cpp',
  'handle_part.cpp',
  'list_part.cpp',
  'list_sighting.cpp',
  'module_part.cpp',
  'part.cpp',
)
