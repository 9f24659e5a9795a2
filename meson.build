project('tapeflow', 'cpp',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'optimization=2', 'warning_level=2'])

cpp = meson.get_compiler('cpp')

# No contraction, so that a * b + c rounds alike as two ops and as one fused loop. Kernels ask for FMA by name.
add_project_arguments('-ffp-contract=off', '-fno-math-errno', language: 'cpp')

public_includes = include_directories('include')
private_includes = include_directories('.')

fmt_dep = dependency('fmt', include_type: 'system')
highway_dep = dependency('libhwy', include_type: 'system')
openblas_dep = dependency('openblas', include_type: 'system')
xtensor_dep = dependency('xtensor', include_type: 'system')
library_deps = [fmt_dep, highway_dep, openblas_dep, xtensor_dep, dependency('openmp'), dependency('threads')]

library_sources = []
subdir('kernels')
subdir('lib')

# Between the baseline and AVX2 there is too little to gain for the build time that more targets would take.
highway_args = ['-DHWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL)']
if host_machine.cpu_family() == 'aarch64'  # Register tiles are arrays of vectors, which SVE's sizeless types cannot form.
  highway_args = ['-DHWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)']
endif

# Compiled once; the shared library exports what the public headers declare, and nothing else.
static_lib = static_library('tapeflow', library_sources,
  include_directories: [public_includes, private_includes],
  dependencies: library_deps,
  cpp_args: ['-fno-semantic-interposition', highway_args],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true)
shared_lib = shared_library('tapeflow',
  link_whole: static_lib,
  dependencies: library_deps,
  link_args: cpp.get_supported_link_arguments('-Wl,-Bsymbolic-functions'),
  soversion: 0,
  install: true)

tapeflow_dep = declare_dependency(link_with: shared_lib, include_directories: public_includes,
  dependencies: [dependency('threads')])
internal_dep = declare_dependency(link_with: static_lib, include_directories: [public_includes, private_includes],
  compile_args: highway_args, dependencies: library_deps)

subdir('test')
