library_sources += files(
  'check_gradients.cpp',
  'derivatives.cpp',
  'jacobian.cpp',
  'recording.cpp',
  'rule_call.cpp',
  'sweep.cpp',
  'tape.cpp',
)
