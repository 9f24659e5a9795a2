run_sources = files(
  'cache.cpp',
  'compiler.cpp',
  'depfile.cpp',
  'file_lock.cpp',
  'file_status.cpp',
  'flags.cpp',
  'lookups.cpp',
  'run.cpp',
  'script.cpp',
  'search_paths.cpp',
)
