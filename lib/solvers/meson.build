library_sources += files(
  'find_root.cpp',
  'least_squares/diagnosis.cpp',
  'least_squares/least_squares.cpp',
  'least_squares/linear_model.cpp',
  'least_squares/problem.cpp',
  'least_squares/search.cpp',
  'least_squares/uncertainty.cpp',
  'linearization.cpp',
  'ode/integration.cpp',
  'ode/methods.cpp',
  'ode/odeint.cpp',
  'support.cpp',
)
