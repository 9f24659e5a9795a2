library_sources += files(
  'reduced_gradients.cpp',
  'replica_group.cpp',
  'replica_loss.cpp',
  'step_weights.cpp',
)
