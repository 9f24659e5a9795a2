library_sources += files(
  'call.cpp',
  'call_mode.cpp',
  'control_flow.cpp',
  'custom_gradient.cpp',
  'function.cpp',
  'graph_function.cpp',
  'outside_uses.cpp',
  'recompute.cpp',
  'session.cpp',
  'trace_graph.cpp',
)
