if 'graphdef' in optional_deps
  suites += {'graphdef': {'sources': files('export_test.cpp', 'import_test.cpp'),
    'dependencies': [optional_deps['graphdef'], json_dep]}}

  # check_exports.py runs this. It is no test, since its results need TensorFlow.
  executable('write_exports', 'write_exports.cpp', op_table_sources,
    include_directories: private_includes,
    dependencies: [catch_dep, optional_deps['graphdef'], json_dep],
    override_options: ['optimization=0'],
    build_by_default: false)
endif
