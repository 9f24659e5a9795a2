library_sources += files(
  'backward_pass.cpp',
  'control.cpp',
  'cotangent.cpp',
  'gradient_paths.cpp',
  'hoisted_reads.cpp',
  'picked_feed.cpp',
  'rounding.cpp',
  'rows.cpp',
  'saved_values.cpp',
)

subdir('branch')
subdir('loop')
