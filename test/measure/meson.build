suites += {'measure': {'dependencies': [tapeflow_dep, json_dep], 'sources': files(
  'measure_test.cpp',
)}}
