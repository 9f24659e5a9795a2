library_sources += files(
  'cached_trace.cpp',
  'call.cpp',
  'captured_pointers.cpp',
  'control_flow.cpp',
  'early_evaluation.cpp',
  'fingerprint.cpp',
  'flat_trace.cpp',
  'function.cpp',
  'graph_function.cpp',
  'input_shapes.cpp',
  'mode_of_inputs.cpp',
  'pullback.cpp',
  'session.cpp',
  'trace_check.cpp',
  'trace_graph.cpp',
  'trace_graph_aliases.cpp',
  'trace_graph_values.cpp',
)

subdir('control')
subdir('custom_gradient')
