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

# libFuzzer gets coverage only from code that is compiled for it. So the folders with the readers and the C printer are
# compiled again here, and the rest comes from the library.
guiding_folders = ['lib/checkpoint', 'lib/data', 'lib/graphdef', 'lib/io', 'lib/nn/layers', 'lib/onnx', 'lib/ops/linalg',
                   'lib/plan/scalar/c', 'lib/scalars']
guiding_sources = [graphdef_schema, onnx_schema]
guiding_sources += files('../../lib/io/support/extent.cpp')  # The importers need it, and the library does not have it.
foreach folder, unit : units_by_folder
  foreach guiding : guiding_folders
    if (folder + '/').startswith(guiding + '/')
      guiding_sources += unit
    endif
  endforeach
endforeach
fuzzed = static_library('fuzzed', guiding_sources, dependencies: fuzz_deps, cpp_args: '-fsanitize=fuzzer',
  build_by_default: false)
fuzzer = executable('fuzz', fuzz_sources, objects: fuzzed.extract_all_objects(recursive: false),
  dependencies: fuzz_deps, link_args: '-fsanitize=fuzzer', override_options: ['optimization=0'], build_by_default: false)
test('fuzz', find_program('run.sh'), args: fuzzer, workdir: meson.project_source_root(), timeout: 0)
