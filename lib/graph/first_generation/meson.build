# Features of TensorFlow 1's graph model that eager code and traced functions have no need of. Each has a file here,
# and the rest of the library reaches it only through the functions in its header.
library_sources += files(
  'deprecated_ops.cpp',
  'gating.cpp',
  'placement.cpp',
  'ref_variable.cpp',
)
