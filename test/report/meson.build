suites += {'report': {'dependencies': [tapeflow_dep], 'sources': files(
  'metrics_test.cpp',
  'plot_test.cpp',
  'progress_test.cpp',
)}}
