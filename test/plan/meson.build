suites += {'plan': {'dependencies': [tapeflow_dep], 'sources': files(
  'random_program.cpp',
  'random_program_test.cpp',
)}}
