io_sources += files(
  'columns.cpp',
  'numbers.cpp',
  'save.cpp',
  'syntax.cpp',
  'text_mark.cpp',
)

# Only reading needs libcsv.
csv_dep = cpp.find_library('csv', has_headers: 'csv.h', required: get_option('csv'))
if csv_dep.found()
  library_deps += csv_dep
  io_sources += files(
    'guess_decimal_mark.cpp',
    'guess_header.cpp',
    'guess_numeric_header.cpp',
    'guess_separator.cpp',
    'layout.cpp',
    'load.cpp',
    'records.cpp',
  )
else
  io_sources += files('unavailable.cpp')
endif
