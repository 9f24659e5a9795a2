suites += {'plan': {'dependencies': [tapeflow_dep], 'sources': files(
  'passes/passes_test.cpp',
  'program_builder.cpp',
  'random_program.cpp',
  'random_program_test.cpp',
)}}
