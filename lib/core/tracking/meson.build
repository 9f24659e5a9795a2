library_sources += files(
  'anchor.cpp',
  'constructions.cpp',
  'handle_watch.cpp',
  'peek.cpp',
)
