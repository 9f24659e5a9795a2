zlib_dep = dependency('zlib', include_type: 'system')
json_dep = dependency('nlohmann_json', include_type: 'system')
library_deps += [zlib_dep, json_dep, dependency('libzip', include_type: 'system')]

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
