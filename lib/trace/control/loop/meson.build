library_sources += files(
  'bound_loop.cpp',
  'inline_loop.cpp',
  'loop.cpp',
  'loop_builder.cpp',
  'loop_gradient.cpp',
  'loop_run.cpp',
  'refit.cpp',
  'segments.cpp',
  'tensor_loop.cpp',
)
