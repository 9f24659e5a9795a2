suites += {'data': {'dependencies': [tapeflow_dep], 'sources': files(
  'data_test.cpp',
  'table_encoder_test.cpp',
)}}
