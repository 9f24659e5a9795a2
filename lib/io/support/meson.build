io_sources += files(
  'atomic_file.cpp',
  'file_access.cpp',
  'files.cpp',
  'gzip_stream.cpp',
  'stored_array.cpp',
  'temporary_files.cpp',
  'text.cpp',
)
