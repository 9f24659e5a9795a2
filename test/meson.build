# No test writes to the user's own cache.
cache_settings = {'TAPEFLOW_CACHE_DIR': meson.current_build_dir() / 'cache'}

# Catch2 3 is a library with its own main; version 2 is one header, whose main is compiled here.
catch_dep = dependency('catch2-with-main', required: false, include_type: 'system')
catch_args = catch_dep.found() ? ['--allow-running-no-tests'] : []
if not catch_dep.found()
  catch_dep = dependency('catch2', required: get_option('tests'), include_type: 'system')
  if catch_dep.found()
    catch_dep = declare_dependency(dependencies: catch_dep, link_with: static_library('catch_main',
      'support/main.cpp', dependencies: catch_dep, override_options: ['optimization=0'], build_by_default: false))
  endif
endif
if not catch_dep.found() or get_option('tests').disabled()
  subdir_done()
endif

# Each folder adds its suite as name: {sources, dependencies}.
suites = {}
tests_with_debug_info = []
subdir('kernels')
subdir('core')
subdir('dispatch')
subdir('ops')
subdir('tape')
subdir('graph')
subdir('toolchain')
subdir('plan')
subdir('trace')
subdir('transform')
subdir('solvers')
subdir('io')
subdir('graphdef')
subdir('onnx')
subdir('nn')
subdir('data')
subdir('optimize')
subdir('checkpoint')
subdir('report')
subdir('train')
subdir('measure')
subdir('process')
subdir('acceptance')

# Errors that name the user's line, or that find a faulty member by it, need the test's own debug information.
with_debug_info = declare_dependency(compile_args: '-g1')
suites += {'errors': {'dependencies': [tapeflow_dep, with_debug_info], 'sources': tests_with_debug_info}}

# The property tests ask for more memory than there is, and expect an error.
sanitizer_settings = {'ASAN_OPTIONS': 'allocator_may_return_null=1:max_allocation_size_mb=1024'}
if get_option('b_sanitize') == 'thread'
  catch_args += '[threads]'  # It has nothing to find in the other tests, and makes them slow.
  sanitizer_settings = {'TSAN_OPTIONS': 'ignore_noninstrumented_modules=1'}
endif

foreach name, suite : suites
  program = executable('test_' + name, suite['sources'],
    include_directories: private_includes,
    dependencies: [catch_dep, suite['dependencies']],
    override_options: ['optimization=0'],  # Halves the time to compile them; the work is in the library.
    build_by_default: false)
  test(name, program, args: catch_args, env: cache_settings + sanitizer_settings, workdir: meson.project_source_root(),
    timeout: 1200)
endforeach

subdir('fuzz')
if get_option('b_sanitize') != 'thread'
  subdir('project')
endif
# Open MPI leaks, and has threads that ThreadSanitizer cannot follow.
if get_option('b_sanitize') == 'none' and 'mpi' in optional_deps
  subdir('distribute')
endif
