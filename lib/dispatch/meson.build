library_sources += files(
  'attr.cpp',
  'checked_call.cpp',
  'context.cpp',
  'elementwise.cpp',
  'execute.cpp',
  'signature.cpp',
  'signature_text.cpp',
)
