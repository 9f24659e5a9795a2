library_sources += files(
  'call.cpp',
  'control_flow.cpp',
  'function.cpp',
  'graph_function.cpp',
  'session.cpp',
  'trace_graph.cpp',
)
