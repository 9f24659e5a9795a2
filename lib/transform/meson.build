library_sources += files(
  'batch.cpp',
  'batched_replay.cpp',
  'vmap.cpp',
)
