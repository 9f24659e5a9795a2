add_project_arguments('-DTAPEFLOW_VERSION="' + meson.project_version() + '"', language: 'cpp')

library_deps += [dependency('libdw', include_type: 'system'), dependency('dl')]

library_sources += files(
  'anchor.cpp',
  'call_stack.cpp',
  'constructions.cpp',
  'debug_info.cpp',
  'error.cpp',
  'fail.cpp',
  'gradient.cpp',
  'handle_watch.cpp',
  'loops.cpp',
  'origin.cpp',
  'peek.cpp',
  'pool.cpp',
  'shape.cpp',
  'source_lines.cpp',
  'tensor.cpp',
  'to_string.cpp',
)
