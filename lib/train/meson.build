library_sources += files(
  'optimizer.cpp',
  'optimizer_state.cpp',
  'optimizers.cpp',
  'schedule.cpp',
  'step_checks.cpp',
)
