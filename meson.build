project('tapeflow', 'cpp',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'optimization=2', 'warning_level=2',
                    'libdir=lib', 'pkgconfig.relocatable=true'])

cpp = meson.get_compiler('cpp')

# No contraction, so that a * b + c rounds alike as two ops and as one fused loop. Kernels ask for FMA by name.
add_project_arguments('-ffp-contract=off', '-fno-math-errno', language: 'cpp')

# Switches over dtypes and other enums have no default, so that a new enumerator stops the build wherever it matters.
add_project_arguments('-Werror=switch', language: 'cpp')

# `omp simd` allows vectors where the CPU has them, and Clang warns wherever it then uses none. It needs no runtime.
add_project_arguments('-fopenmp-simd', cpp.get_supported_arguments('-Wno-pass-failed'), language: 'cpp')
if get_option('b_sanitize') != 'none'  # A finding names its line, and fails its test.
  ignorelist = '-fsanitize-ignorelist=' + meson.current_source_dir() / 'test/sanitizer_ignorelist.txt'
  add_project_arguments('-g1', '-fno-sanitize-recover=all', cpp.get_supported_arguments(ignorelist), language: 'cpp')
endif

public_includes = include_directories('include')
private_includes = include_directories('.')

fmt_dep = dependency('fmt', include_type: 'system')
highway_dep = dependency('libhwy', include_type: 'system')
openblas_dep = dependency('openblas', include_type: 'system')
xtensor_dep = dependency('xtensor', include_type: 'system')
cpp.has_header('xtensor-blas/xlinalg.hpp', dependencies: xtensor_dep, required: true)  # It has no pkg-config file.
cpp.has_header('boost/math/special_functions/beta.hpp', required: true)  # Nor has Boost.Math.
library_deps = [fmt_dep, highway_dep, openblas_dep, xtensor_dep, dependency('dl'), dependency('threads')]

library_sources = []

# A folder whose feature option finds its dependencies adds NAME: {sources, dependencies}, for libtapeflow-NAME.so.
# It may add `generated` sources too.
optional_libraries = {}

subdir('kernels')
subdir('lib')
subdir('tape')
subdir('lib/units')

# Between the baseline and AVX2 there is too little to gain for the build time that more targets would take.
highway_args = ['-DHWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL)']
if highway_dep.version().version_compare('>1.0.3')  # Its many refinements of AVX-512 have the bits below HWY_AVX3.
  highway_args = ['-DHWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|(HWY_AVX3-1))']
endif
if host_machine.cpu_family() == 'aarch64'  # Register tiles are arrays of vectors, which SVE's sizeless types cannot form.
  highway_args = ['-DHWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)']
endif

# Compiled once; the shared library exports what the public headers declare, and nothing else.
static_lib = static_library('tapeflow', units['tapeflow'],
  include_directories: [public_includes, private_includes],
  dependencies: library_deps,
  cpp_args: ['-fno-semantic-interposition', highway_args],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
  install: true)

exports = meson.current_source_dir() / 'lib/package/exports.map'
shared_options = {
  'link_args': ['-Wl,-Bsymbolic-functions', '-Wl,--version-script=' + exports],
  'link_depends': exports,
  'soversion': 1,
  'install': true,
}
shared_lib = shared_library('tapeflow', link_whole: static_lib, dependencies: library_deps, kwargs: shared_options)
install_subdir('include/tapeflow', install_dir: get_option('includedir'))
installed_targets = [static_lib, shared_lib]

# format.hpp and xtensor.hpp show these to users.
public_deps = [fmt_dep, xtensor_dep, dependency('threads')]
tapeflow_dep = declare_dependency(link_with: shared_lib, include_directories: public_includes, dependencies: public_deps)
internal_dep = declare_dependency(link_with: static_lib, include_directories: [public_includes, private_includes],
  compile_args: highway_args, dependencies: library_deps)

optional_libs = {}
optional_deps = {}
foreach name, parts : optional_libraries
  library = shared_library('tapeflow-' + name, units[name], parts.get('generated', []),
    include_directories: private_includes,
    dependencies: [tapeflow_dep, parts['dependencies']],
    gnu_symbol_visibility: 'inlineshidden',
    install_rpath: '$ORIGIN',
    kwargs: shared_options)
  optional_libs += {name: library}
  optional_deps += {name: declare_dependency(link_with: library, dependencies: tapeflow_dep)}
  installed_targets += library
  alias_target('for-' + name, library)
endforeach

subdir('lib/package')
if meson.is_subproject()
  subdir_done()
endif

# The compiler that `tapeflow run` and the tests start: this build's, without a ccache before it.
compiler = find_program(cpp.cmd_array()[cpp.cmd_array()[0].endswith('ccache') ? 1 : 0]).full_path()

subdir('bench')
subdir('lib/cli')
subdir('test')
if get_option('b_sanitize') != 'thread' and not get_option('tests').disabled()
  subdir('docs/examples')
endif
