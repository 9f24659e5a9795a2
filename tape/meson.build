library_sources += files(
  'barrier.cpp',
  'check_gradients.cpp',
  'derivatives.cpp',
  'excerpt.cpp',
  'mask.cpp',
  'masked_rule.cpp',
  'recording.cpp',
  'rule_call.cpp',
  'selections.cpp',
  'sums.cpp',
  'sweep.cpp',
  'tape.cpp',
)
