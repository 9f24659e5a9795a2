library_sources += files(
  'initializers.cpp',
)

subdir('layers')
subdir('module')
