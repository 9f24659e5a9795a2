library_sources += files(
  'bound_plan.cpp',
  'constant_recipe.cpp',
  'convolution_step.cpp',
  'graph_plan.cpp',
  'lower.cpp',
  'memory_layout.cpp',
  'offset_allocator.cpp',
  'plan.cpp',
  'plan_cache.cpp',
  'plan_passes.cpp',
  'product_step.cpp',
  'program.cpp',
  'shared_folds.cpp',
  'summed_results.cpp',
)

subdir('passes')
subdir('scalar')
subdir('slices')
