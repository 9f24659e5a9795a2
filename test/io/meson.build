suites += {'io': {'dependencies': [tapeflow_dep, zlib_dep], 'sources': files(
  'binary_test.cpp',
  'saving_test.cpp',
  'xtensor_test.cpp',
) + (csv_dep.found() ? files('csv/csv_test.cpp') : [])}}
