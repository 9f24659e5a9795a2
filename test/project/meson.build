# Tests of the project as a whole, which drive compilers and programs and so are in Python.
python = import('python').find_installation()
settings = cache_settings + {
  'PYTHONDONTWRITEBYTECODE': '1',
  'PYTHONPATH': meson.project_source_root() / 'test',
  'TEST_BUILD_DIR': meson.project_build_root(),
  'TEST_COMPILER': compiler,
}

scripts = {'command': files('../cli/command_test.py')}
scripts += {'inspect': files('../cli/inspect_test.py')}
if google_benchmark_dep.found()
  scripts += {'bench': files('../cli/bench_test.py')}
endif
if get_option('b_sanitize') == 'none'
  scripts += {
    'compile_errors': files('compile_errors_test.py'),
    'docs': files('docs_test.py'),
    'folders': files('folders_test.py'),
    'install': files('../install/install_test.py'),
    'launcher': files('../cli/launcher_test.py'),
    'layers': files('layers_test.py'),
  }
endif
foreach name, script : scripts
  test(name, python, args: script, env: settings, depends: installed_targets, timeout: 3600, priority: 1)
endforeach

if get_option('b_sanitize') == 'none'
  test('compare_programs', python, args: files('compare_programs_test.py'), env: settings, depends: bench_programs,
    timeout: 600)
endif

op_reference = executable('op_reference', 'op_reference.cpp', dependencies: tapeflow_dep, build_by_default: false,
  include_directories: private_includes, override_options: ['optimization=0'])
op_page = meson.project_source_root() / 'docs/reference/ops.md'
test('op_reference', op_reference, args: ['check', op_page])
run_target('op-reference', command: [op_reference, 'write', op_page])

test('api_reference', python, args: files('api_reference_test.py'), env: settings)
run_target('api-reference', command: [python, files('api_reference.py')], env: settings)
