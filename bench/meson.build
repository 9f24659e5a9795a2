# `tapeflow bench`. With the library's own list of SIMD targets, the peaks are measured on the one that it uses.
google_benchmark_dep = dependency('benchmark', required: get_option('bench'), include_type: 'system')
bench_tools = {}
if google_benchmark_dep.found()
  bench_tools += {'bench': {
    'sources': files('kernels/cases.cpp', 'kernels/main.cpp', 'kernels/openblas.cpp', 'kernels/options.cpp',
                     'kernels/peak.cpp', 'kernels/sweep.cpp', 'kernels/xtensor.cpp'),
    'dependencies': [tapeflow_dep, library_deps, google_benchmark_dep, declare_dependency(compile_args: highway_args)],
  }}
endif

# Built on request. compare.py asks for these two.
executable('workloads', 'peers/tapeflow.cpp', dependencies: tapeflow_dep, build_by_default: false)
executable('tape_length', 'tape_length.cpp', dependencies: tapeflow_dep, build_by_default: false)
# For compare_programs.py, and for its test.
bench_programs = executable('programs',
  'peers/programs/arrays.cpp', 'peers/programs/leapfrog.cpp', 'peers/programs/main.cpp',
  'peers/programs/ode_by_hand.cpp', 'peers/programs/simulations.cpp', 'peers/programs/time_series.cpp',
  dependencies: tapeflow_dep, build_by_default: false)
executable('optimizers', 'optimizers.cpp', dependencies: tapeflow_dep, build_by_default: false)
if 'onnx' in optional_deps  # For compare_onnx.py.
  executable('onnx_model', 'peers/onnx_model.cpp', dependencies: optional_deps['onnx'], build_by_default: false)
endif
if 'mpi' in optional_deps
  executable('replicas', 'replicas.cpp', dependencies: optional_deps['mpi'], build_by_default: false)
endif
