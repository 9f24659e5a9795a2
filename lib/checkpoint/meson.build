library_sources += files(
  'checkpoint.cpp',
  'entries.cpp',
)

subdir('parts')
