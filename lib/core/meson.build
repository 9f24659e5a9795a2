configure_file(output: 'version.hpp', configuration: {'TAPEFLOW_VERSION': '"' + meson.project_version() + '"'})

library_deps += dependency('libdw', include_type: 'system')

library_sources += files(
  'dtype.cpp',
  'gradient.cpp',
  'loops.cpp',
  'pool.cpp',
  'shape.cpp',
  'tensor.cpp',
  'to_string.cpp',
)

subdir('errors')
subdir('tracking')
