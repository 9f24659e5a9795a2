run_sources = files(
  'compiler.cpp',
  'depfile.cpp',
  'flags.cpp',
  'run.cpp',
  'script.cpp',
  'search_paths.cpp',
)
