scenarios = executable('scenarios', ['batch_scenarios.cpp', 'everyday_scenarios.cpp',
  'failure_scenarios.cpp', 'scenarios.cpp'],
  include_directories: private_includes,
  dependencies: optional_deps['mpi'],
  override_options: ['optimization=0'],
  build_by_default: false)
test('replicas', python, args: files('replicas_test.py'), env: settings, depends: [scenarios, installed_targets], timeout: 1200)
test('two_hosts', python, args: files('two_hosts_test.py'), env: settings, depends: scenarios, timeout: 600)
