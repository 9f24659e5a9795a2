library_sources += files(
  'batch_weight.cpp',
  'clip.cpp',
  'replicas.cpp',
  'update.cpp',
  'update_forms.cpp',
)
