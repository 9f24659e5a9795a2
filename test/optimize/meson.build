suites += {'optimize': {'dependencies': [tapeflow_dep, json_dep], 'sources': files(
  'branches_test.cpp',
  'frozen_test.cpp',
  'lbfgs_test.cpp',
  'optimizer_modes_test.cpp',
  'optimizer_reference_test.cpp',
  'optimizer_test.cpp',
  'traced_state_test.cpp',
)}}
