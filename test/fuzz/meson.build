if 'graphdef' not in optional_libraries or 'onnx' not in optional_libraries
  subdir_done()
endif

fuzz_sources = files(
  'c_printer.cpp',
  'checkpoint.cpp',
  'chosen_ops.cpp',
  'chosen_program.cpp',
  'csv.cpp',
  'einsum.cpp',
  'fuzz.cpp',
  'graph_def.cpp',
  'onnx.cpp',
  'pytorch.cpp',
  'tensor_files.cpp',
)
fuzz_deps = [internal_dep, protobuf_dep]
if cpp.get_id() != 'clang' or not get_option('b_sanitize').contains('address')
  # This target is never built. It puts the sources in the compilation database, for clang-tidy.
  static_library('fuzz', fuzz_sources, dependencies: fuzz_deps, build_by_default: false)
  subdir_done()
endif

# libFuzzer gets coverage only from code that is compiled for it. So the readers are compiled again here, and the rest
# comes from the library.
readers = [graphdef_schema, onnx_schema] + graphdef_sources + onnx_sources + io_sources + files(
# libFuzzer gets coverage only from code that is compiled for it. So the readers and the C printer are compiled again
# here, and the rest comes from the library.
guiding_sources = graphdef_sources + onnx_sources + io_sources + files(
  '../../lib/checkpoint/checkpoint.cpp',
  '../../lib/checkpoint/documents.cpp',
  '../../lib/checkpoint/entries.cpp',
  '../../lib/data/table_encoder.cpp',
  '../../lib/io/c/c_files.cpp',
  '../../lib/io/c/exported_code.cpp',
  '../../lib/io/c/names.cpp',
  '../../lib/io/support/extent.cpp',
  '../../lib/nn/layers/recurrent_layers.cpp',
  '../../lib/ops/linalg/einsum.cpp',
  '../../lib/ops/linalg/equation.cpp',
  '../../lib/plan/scalar/c/expressions.cpp',
  '../../lib/plan/scalar/c/statements.cpp',
  '../../lib/scalars/builder.cpp',
  '../../lib/scalars/simplify.cpp',
)
fuzzed = static_library('fuzzed', guiding_sources, dependencies: fuzz_deps, cpp_args: '-fsanitize=fuzzer',
  build_by_default: false)
fuzzer = executable('fuzz', fuzz_sources, objects: fuzzed.extract_all_objects(recursive: false),
  dependencies: fuzz_deps, link_args: '-fsanitize=fuzzer', override_options: ['optimization=0'], build_by_default: false)
test('fuzz', find_program('run.sh'), args: fuzzer, workdir: meson.project_source_root(), timeout: 0)
