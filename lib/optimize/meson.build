library_sources += files(
  'convergence.cpp',
  'differentiate.cpp',
  'frozen.cpp',
  'lbfgs.cpp',
  'line_search.cpp',
  'optimizer.cpp',
  'optimizer_state.cpp',
  'optimizer_step.cpp',
  'optimizers.cpp',
  'plateau.cpp',
  'schedule.cpp',
  'step_checks.cpp',
)

subdir('replicas')
