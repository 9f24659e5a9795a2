library_sources += files(
  'call_stack.cpp',
  'debug_info.cpp',
  'error.cpp',
  'fail.cpp',
  'origin.cpp',
  'source_lines.cpp',
)
