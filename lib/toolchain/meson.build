# The tapeflow command compiles these too. It does not link the library, so they use neither tf::Error nor fmt.
cache_sources = files(
  'cache.cpp',
  'cache_folder.cpp',
  'eviction.cpp',
  'file.cpp',
  'file_lock.cpp',
  'file_status.cpp',
  'lookups.cpp',
  'process.cpp',
)

library_sources += cache_sources + files(
  'c_compiler.cpp',
  'shared_object.cpp',
)
