suites += {'checkpoint': {'dependencies': [tapeflow_dep, json_dep], 'sources': files(
  'checkpoint_test.cpp',
  'documents_test.cpp',
  'parts_test.cpp',
)}}

tests_with_debug_info += files(
  'replaced_parts_test.cpp',
)
