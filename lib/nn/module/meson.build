library_sources += files(
  'layer_call.cpp',
  'member_search.cpp',
  'module.cpp',
  'module_record.cpp',
  'module_tree.cpp',
  'parts.cpp',
  'sequential.cpp',
  'summary.cpp',
  'unlisted_members.cpp',
)
