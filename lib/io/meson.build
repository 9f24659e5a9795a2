zlib_dep = dependency('zlib', include_type: 'system')
library_deps += [zlib_dep, dependency('nlohmann_json', include_type: 'system')]

library_sources += files(
  'files.cpp',
  'idx.cpp',
  'safetensors.cpp',
  'stored_array.cpp',
)
