if 'graphdef' not in optional_libraries or 'onnx' not in optional_libraries
  subdir_done()
endif

fuzz_deps = [internal_dep, protobuf_dep]
if cpp.get_id() != 'clang' or not get_option('b_sanitize').contains('address')
  # This target is never built. It puts fuzz.cpp in the compilation database, for clang-tidy.
  static_library('fuzz', 'fuzz.cpp', dependencies: fuzz_deps, build_by_default: false)
  subdir_done()
endif

# libFuzzer gets coverage only from code that is compiled for it. So the readers are compiled again here, and the rest
# comes from the library.
readers = [graphdef_schema, onnx_schema] + graphdef_sources + onnx_sources + io_sources + files(
  '../../lib/checkpoint/checkpoint.cpp',
  '../../lib/checkpoint/entries.cpp',
  '../../lib/io/support/extent.cpp',
  '../../lib/ops/linalg/einsum.cpp',
  '../../lib/ops/linalg/equation.cpp',
)
fuzzed = static_library('fuzzed', readers, dependencies: fuzz_deps, cpp_args: '-fsanitize=fuzzer',
  build_by_default: false)
fuzzer = executable('fuzz', 'fuzz.cpp', objects: fuzzed.extract_all_objects(recursive: false), dependencies: fuzz_deps,
  link_args: '-fsanitize=fuzzer', override_options: ['optimization=0'], build_by_default: false)
test('fuzz', find_program('run.sh'), args: fuzzer, workdir: meson.project_source_root(), timeout: 0)
