io_sources += files(
  'cells.cpp',
  'csv.cpp',
)

csv_dep = cpp.find_library('csv', has_headers: 'csv.h', required: get_option('csv'))
if csv_dep.found()
  library_deps += csv_dep
  io_sources += files(
    'layout.cpp',
    'load.cpp',
    'numeric_header.cpp',
    'records.cpp',
  )
else
  io_sources += files('unavailable.cpp')
endif
