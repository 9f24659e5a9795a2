library_sources += files(
  'attr.cpp',
  'checked_call.cpp',
  'context.cpp',
  'elementwise.cpp',
  'execute.cpp',
  'forward_origin.cpp',
  'hash.cpp',
  'lineage.cpp',
  'op_call.cpp',
  'op_def.cpp',
  'signature.cpp',
  'signature_text.cpp',
)
