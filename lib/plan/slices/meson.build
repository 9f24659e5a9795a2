library_sources += files(
  'loop_slicing.cpp',
  'region_step.cpp',
  'schedule.cpp',
  'scheduled_region.cpp',
  'slice_program.cpp',
  'sliced_kernel.cpp',
  'sliced_program.cpp',
)
