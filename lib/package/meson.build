# How other projects find the libraries: pkg-config, CMake, and Meson when this is a subproject.
pkgconfig = import('pkgconfig')
about = {'description': 'Automatic differentiation for C++', 'version': meson.project_version()}

# Outside /usr the loader would need LD_LIBRARY_PATH or ldconfig.
rpath = get_option('prefix') == '/usr' ? [] : ['-Wl,-rpath,${libdir}']

pkgconfig.generate(shared_lib, libraries: [rpath, public_deps], kwargs: about)
pkgconfig.generate(name: 'tapeflow-static', libraries: ['${libdir}/libtapeflow.a', library_deps], kwargs: about)
meson.override_dependency('tapeflow', tapeflow_dep)

foreach name, library : optional_libs
  pkgconfig.generate(library, requires: 'tapeflow', kwargs: about)
  meson.override_dependency('tapeflow-' + name, optional_deps[name])
endforeach

foreach file : ['tapeflowConfig.cmake', 'tapeflowConfigVersion.cmake']
  configure_file(input: file + '.in', output: file, format: 'cmake@', install_dir: get_option('libdir') / 'cmake/tapeflow',
    configuration: {
      'version': meson.project_version(),
      'major': meson.project_version().split('.')[0],
      'optional': ' '.join(optional_libs.keys()),
    })
endforeach
