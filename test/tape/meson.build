suites += {'tape': {'dependencies': [tapeflow_dep], 'sources': files(
  'derivatives_test.cpp',
  'long_tapes_test.cpp',
  'masks_test.cpp',
  'other_threads_test.cpp',
  'tape_test.cpp',
)}}
