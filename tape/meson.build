library_sources += files(
  'recording.cpp',
  'rule_call.cpp',
  'sweep.cpp',
  'tape.cpp',
)
