if 'graphdef' in optional_deps
  suites += {'graphdef': {'sources': files('graph_def_test.cpp'),
    'dependencies': [optional_deps['graphdef'], json_dep]}}
endif
