protobuf_dep = dependency('protobuf-lite', required: get_option('onnx'), include_type: 'system')
protoc = find_program('protoc', required: get_option('onnx'))
if not protobuf_dep.found() or not protoc.found()
  subdir_done()
endif

onnx_schema = custom_target('onnx_schema', input: 'schema.proto', output: ['schema.pb.cc', 'schema.pb.h'],
  command: [protoc, '--proto_path=' + meson.project_source_root(), '--cpp_out=' + meson.project_build_root(),
            meson.current_source_dir() / 'schema.proto'])

onnx_sources = []

subdir('load')
subdir('save')

optional_libraries += {'onnx': {
  'sources': onnx_sources + file_helper_sources,
  'generated': onnx_schema,
  'dependencies': protobuf_dep,
}}
