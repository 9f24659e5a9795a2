suites += {'io': {'dependencies': [tapeflow_dep, zlib_dep], 'sources': files(
  'binary_test.cpp',
  'csv/cells_test.cpp',
  'csv/large_files_test.cpp',
  'csv/layout_test.cpp',
  'csv/lines_test.cpp',
  'csv/save_test.cpp',
  'export_c_test.cpp',
  'saving_test.cpp',
  'xtensor_test.cpp',
)}}

# These call functions that the shared library does not export.
suites += {'csv_guesses': {'dependencies': [internal_dep], 'sources': files('csv/guesses_test.cpp')}}
