library_sources += files(
  'history.cpp',
  'metrics.cpp',
  'optimizer.cpp',
  'optimizer_state.cpp',
  'optimizers.cpp',
  'plot.cpp',
  'plot_axis.cpp',
  'progress.cpp',
  'schedule.cpp',
  'step_checks.cpp',
)
