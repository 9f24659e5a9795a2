library_sources += files(
  'checkpoint.cpp',
  'documents.cpp',
  'entries.cpp',
)

subdir('parts')
