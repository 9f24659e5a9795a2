library_sources += files(
  'indexed.cpp',
  'strided_copy.cpp',
  'strided_layout.cpp',
)
