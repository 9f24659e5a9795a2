suites += {'ops': {'dependencies': [tapeflow_dep, dependency('nlohmann_json', include_type: 'system')], 'sources': files(
  'convolution_test.cpp',
  'elementwise_test.cpp',
  'reduce_test.cpp',
  'reference_test.cpp',
  'rows.cpp',
  'rows_array.cpp',
  'rows_basic.cpp',
  'rows_convolution.cpp',
  'rows_elementwise.cpp',
  'rows_reduce.cpp',
  'rows_update.cpp',
  'table_test.cpp',
)}}
