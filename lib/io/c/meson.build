library_sources += files(
  'c_files.cpp',
  'export_c.cpp',
  'exported_code.cpp',
  'names.cpp',
)
