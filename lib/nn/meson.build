library_sources += files(
  'module.cpp',
  'module_tree.cpp',
  'summary.cpp',
)
