suites += {'nn': {'dependencies': [tapeflow_dep], 'sources': files(
  'layers_test.cpp',
  'modes_test.cpp',
  'module_test.cpp',
  'recurrent_test.cpp',
)}}

tests_with_debug_info += files(
  'changed_members_test.cpp',
  'unlisted_members_test.cpp',
)
