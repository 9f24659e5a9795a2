library_sources += files(
  'checkpoint.cpp',
  'entries.cpp',
  'parts.cpp',
)

subdir('parts')
