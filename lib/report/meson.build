library_sources += files(
  'history.cpp',
  'metrics.cpp',
  'plot.cpp',
  'plot_axis.cpp',
  'progress.cpp',
  'svg.cpp',
)
