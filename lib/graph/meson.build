library_sources += files(
  'dot.cpp',
  'gradients.cpp',
  'graph.cpp',
  'graph_impl.cpp',
  'names.cpp',
  'node.cpp',
  'replay.cpp',
  'scopes.cpp',
)
