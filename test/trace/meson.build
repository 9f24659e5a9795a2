trace_tests = files(
  'captures_test.cpp',
  'control_flow_test.cpp',
  'custom_gradient/changed_gradients_test.cpp',
  'custom_gradient/gradient_tools_test.cpp',
  'function_test.cpp',
  'input_shapes_models_test.cpp',
  'input_shapes_test.cpp',
  'session_test.cpp',
  'under_tapes_test.cpp',
)
# Sanitizers bring their own malloc, and turn the pool off.
if get_option('b_sanitize') == 'none'
  trace_tests += files('allocation_test.cpp')
endif
suites += {'trace': {'dependencies': [tapeflow_dep], 'sources': trace_tests}}
