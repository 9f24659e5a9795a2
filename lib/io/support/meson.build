io_sources += files(
  'atomic_file.cpp',
  'file_access.cpp',
  'files.cpp',
  'gzip_stream.cpp',
  'stored_array.cpp',
  'stored_type.cpp',
  'temporary_files.cpp',
  'text.cpp',
)

# libtapeflow does not export these helpers, so an optional library compiles its own copy of them.
file_helper_sources = files(
  '../../core/errors/fail.cpp',
  'atomic_file.cpp',
  'extent.cpp',
  'file_access.cpp',
  'files.cpp',
  'stored_type.cpp',
  'temporary_files.cpp',
  'text.cpp',
)
