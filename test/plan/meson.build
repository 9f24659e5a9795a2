suites += {'plan': {'dependencies': [tapeflow_dep, dependency('nlohmann_json', include_type: 'system')], 'sources': files(
  'measure_test.cpp',
  'passes_test.cpp',
  'program_builder.cpp',
  'random_program.cpp',
  'random_program_test.cpp',
)}}
