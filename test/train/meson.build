suites += {'train': {'dependencies': [tapeflow_dep, dependency('nlohmann_json', include_type: 'system')], 'sources': files(
  'branches_test.cpp',
  'feedback_test.cpp',
  'checkpoint_parts_test.cpp',
  'checkpoint_test.cpp',
  'frozen_test.cpp',
  'lbfgs_test.cpp',
  'optimizer_reference_test.cpp',
  'optimizer_modes_test.cpp',
  'optimizer_test.cpp',
  'traced_state_test.cpp',
)}}
