if 'onnx' not in optional_deps
  subdir_done()
endif

subdir('load')

suites += {'onnx_save': {'dependencies': optional_deps['onnx'], 'sources': files(
  '../ops/array/rows.cpp',
  '../ops/elementwise/rows.cpp',
  '../ops/linalg/rows.cpp',
  '../ops/nn/rows.cpp',
  '../ops/reduce/rows.cpp',
  '../ops/table/rows.cpp',
  '../ops/train/rows.cpp',
  'save_ops_test.cpp',
  'save_test.cpp',
)}}
