library_sources += files(
  'conditional_gradients.cpp',
  'dot.cpp',
  'gradients.cpp',
  'graph.cpp',
  'graph_impl.cpp',
  'liveness.cpp',
  'node.cpp',
  'partly_known.cpp',
  'replay.cpp',
  'scopes.cpp',
  'unique_names.cpp',
)
subdir('first_generation')
