library_sources += files(
  'array.cpp',
  'builder.cpp',
  'code.cpp',
  'functions.cpp',
  'scalar.cpp',
  'scalar_call.cpp',
  'simplify.cpp',
)
