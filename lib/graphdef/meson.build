protobuf_dep = dependency('protobuf-lite', required: get_option('graphdef'), include_type: 'system')
protoc = find_program('protoc', required: get_option('graphdef'))
if not protobuf_dep.found() or not protoc.found()
  subdir_done()
endif

graphdef_schema = custom_target('graphdef_schema', input: 'schema.proto', output: ['schema.pb.cc', 'schema.pb.h'],
  command: [protoc, '--proto_path=' + meson.project_source_root(), '--cpp_out=' + meson.project_build_root(),
            meson.current_source_dir() / 'schema.proto'])

graphdef_sources = files(
  'branches.cpp',
  'export.cpp',
  'functions.cpp',
  'import.cpp',
  'kernel_workarounds.cpp',
  'selection.cpp',
  'stored_call.cpp',
  'tensorflow_ops.cpp',
  'translate_arrays.cpp',
  'translate_images.cpp',
  'translate_math.cpp',
  'value_workarounds.cpp',
  'values.cpp',
)

optional_libraries += {'graphdef': {
  'sources': graphdef_sources + file_helper_sources,
  'generated': graphdef_schema,
  'dependencies': protobuf_dep,
}}
