library_sources += files(
  'branch.cpp',
  'branch_gradient.cpp',
  'branch_run.cpp',
  'taped_function.cpp',
)
