# Catch2 3 is a library with its own main; version 2 is one header, whose main is compiled here.
catch_dep = dependency('catch2-with-main', required: false, include_type: 'system')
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
subdir('kernels')

foreach name, suite : suites
  program = executable('test_' + name, suite['sources'],
    include_directories: private_includes,
    dependencies: [catch_dep, suite['dependencies']],
    override_options: ['optimization=0'],  # Halves the time to compile them; the work is in the library.
    build_by_default: false)
  test(name, program, workdir: meson.project_source_root(), timeout: 600)
endforeach
