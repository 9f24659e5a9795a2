# The C interface: Open MPI's C++ bindings are another library, and deprecated.
mpi_dep = dependency('ompi-c', required: get_option('mpi'), include_type: 'system')
if mpi_dep.found()
  optional_libraries += {'mpi': {
    'sources': files(
      'agreement.cpp',
      'communicator.cpp',
      'distribute.cpp',
      'drift.cpp',
      'gradient_exchange.cpp',
      'mpi_group.cpp',
    ),
    'dependencies': declare_dependency(dependencies: mpi_dep, compile_args: '-DOMPI_SKIP_MPICXX'),
  }}
endif
