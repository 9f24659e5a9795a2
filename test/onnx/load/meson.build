suites += {'onnx_load': {'dependencies': optional_deps['onnx'], 'sources': files(
  'arrays_test.cpp',
  'attention_test.cpp',
  'control_test.cpp',
  'elementwise_test.cpp',
  'fusion_test.cpp',
  'images_test.cpp',
  'model_file.cpp',
  'module_test.cpp',
  'normalization_test.cpp',
  'reader_test.cpp',
  'recurrent_test.cpp',
  'signal_test.cpp',
)}}
