library_sources += files(
  'philox.cpp',
  'random.cpp',
)
