suites += {'io': {'dependencies': [tapeflow_dep, zlib_dep], 'sources': files(
  'binary_test.cpp',
  'export_c_test.cpp',
  'saving_test.cpp',
  'xtensor_test.cpp',
) + (csv_dep.found() ? files('csv/csv_test.cpp') : [])}}

# These call functions that the shared library does not export.
if csv_dep.found()
  suites += {'csv_guesses': {'dependencies': [internal_dep], 'sources': files('csv/guesses_test.cpp')}}
endif
