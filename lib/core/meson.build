add_project_arguments('-DTAPEFLOW_VERSION="' + meson.project_version() + '"', language: 'cpp')

library_sources += files(
  'runtime.cpp',
)
