add_project_arguments('-DTAPEFLOW_VERSION="' + meson.project_version() + '"', language: 'cpp')

library_sources += files(
  'fail.cpp',
  'gradient.cpp',
  'loops.cpp',
  'pool.cpp',
  'shape.cpp',
  'tensor.cpp',
  'to_string.cpp',
)
