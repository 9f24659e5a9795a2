if 'graphdef' in optional_deps
  suites += {'graphdef': {'sources': files('export_test.cpp', 'import_test.cpp'),
    'dependencies': [optional_deps['graphdef'], json_dep]}}
endif
