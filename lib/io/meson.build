zlib_dep = dependency('zlib', include_type: 'system')
library_deps += [zlib_dep, dependency('libzip', include_type: 'system'), dependency('nlohmann_json', include_type: 'system')]

io_sources = files(
  'atomic_file.cpp',
  'csv.cpp',
  'csv_cells.cpp',
  'file_access.cpp',
  'files.cpp',
  'idx.cpp',
  'name_map.cpp',
  'npy.cpp',
  'npz.cpp',
  'pytorch_layout.cpp',
  'safetensors.cpp',
  'stored_array.cpp',
  'temporary_files.cpp',
  'text.cpp',
)

csv_dep = cpp.find_library('csv', has_headers: 'csv.h', required: get_option('csv'))
if csv_dep.found()
  library_deps += csv_dep
  io_sources += files('csv_layout.cpp', 'csv_load.cpp', 'csv_numeric_header.cpp', 'csv_records.cpp')
else
  io_sources += files('csv_unavailable.cpp')
endif
library_sources += io_sources
