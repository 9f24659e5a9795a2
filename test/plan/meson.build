suites += {'plan': {'dependencies': [tapeflow_dep], 'sources': files(
  'frozen_weights_test.cpp',
  'passes/convolution_passes_test.cpp',
  'passes/passes_test.cpp',
  'program_builder.cpp',
  'random_program.cpp',
  'random_program_control.cpp',
  'random_program_test.cpp',
  'scalar/small_programs_test.cpp',
  'shared_constants_test.cpp',
  'slices/slices_test.cpp',
)}}

# The executor is not part of the public API, so this suite links the static library.
suites += {'executor': {'dependencies': [internal_dep], 'sources': files(
  'plan_test.cpp',
)}}
