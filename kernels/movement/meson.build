library_sources += files(
  'indexed.cpp',
  'interleave.cpp',
  'roll.cpp',
  'strided_copy.cpp',
  'strided_layout.cpp',
)
