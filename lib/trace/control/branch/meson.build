library_sources += files(
  'branch.cpp',
  'branch_gradient.cpp',
  'branch_run.cpp',
  'inline_branch.cpp',
  'recomputed_call.cpp',
  'taped_function.cpp',
)
