zlib_dep = dependency('zlib', include_type: 'system')
json_dep = dependency('nlohmann_json', include_type: 'system')
library_deps += [zlib_dep, json_dep, dependency('libzip', include_type: 'system')]
library_deps += dependency('iconv')  # It is part of glibc, but conda-forge has a header and a library of its own.

io_sources = files(
  'idx.cpp',
  'name_map.cpp',
  'npy.cpp',
  'npz.cpp',
  'pytorch_layout.cpp',
  'safetensors.cpp',
)

subdir('c')
subdir('csv')
subdir('support')

library_sources += io_sources
