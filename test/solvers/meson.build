suites += {'solvers': {'dependencies': [tapeflow_dep], 'sources': files(
  'find_root_test.cpp',
  'least_squares_test.cpp',
  'odeint_test.cpp',
)}}
