suites += {'onnx_load': {'dependencies': optional_deps['onnx'], 'sources': files(
  'elementwise_test.cpp',
  'model_file.cpp',
)}}
