if 'onnx' not in optional_deps
  subdir_done()
endif

subdir('load')
