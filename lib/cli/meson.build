inspect_deps = [tapeflow_dep]
foreach name : ['graphdef', 'onnx']
  if name in optional_deps
    inspect_deps += declare_dependency(dependencies: optional_deps[name], compile_args: '-DTAPEFLOW_HAS_' + name.to_upper())
  endif
endforeach

# Subcommands that need the library are programs of their own, tapeflow-NAME, which main.cpp starts.
tools = {
  'info': {'sources': files('info.cpp'), 'dependencies': tapeflow_dep},
  'inspect': {'sources': files('inspect.cpp'), 'dependencies': inspect_deps},
} + bench_tools

tools_dir = get_option('libexecdir') / 'tapeflow'
prefix = get_option('prefix')

# What scripts are compiled and linked with, so that they find fmt, xtensor and OpenBLAS where this build did.
script_compile_flags = []
script_link_flags = cpp.get_supported_link_arguments('-fuse-ld=gold')  # It links a script in 30 ms, against 110 ms.
foreach dep : [fmt_dep, xtensor_dep]
  folder = dep.get_variable(pkgconfig: 'includedir', default_value: '/usr/include')
  if folder != '/usr/include'
    script_compile_flags += ['-isystem', folder]
  endif
endforeach
foreach dep : [fmt_dep, openblas_dep]
  folder = dep.get_variable(pkgconfig: 'libdir', default_value: '/usr/lib')
  if not folder.startswith('/usr/lib')
    script_link_flags += ['-L' + folder, '-Xlinker', '-rpath=' + folder]
  endif
endforeach
if get_option('b_sanitize') != 'none'
  script_compile_flags += '-fsanitize=' + get_option('b_sanitize')
  script_link_flags += ['-fsanitize=' + get_option('b_sanitize'), '-fuse-ld=bfd']  # gold warns about ASan's symbols.
endif

# Each list becomes C++ raw string literals, separated by commas.
configured = {}
foreach name, words : {
  'built': [meson.current_build_dir(), meson.project_source_root() / 'include', meson.project_build_root(),
            meson.current_build_dir()],
  'installed': [prefix / get_option('bindir'), prefix / get_option('includedir'), prefix / get_option('libdir'),
                prefix / tools_dir],
  'compiler': [compiler],
  'compile_flags': script_compile_flags,
  'link_flags': script_link_flags,
}
  configured += {name: words.length() == 0 ? '' : 'R"word(' + ')word", R"word('.join(words) + ')word"'}
endforeach
configure_file(input: 'configured.hpp.in', output: 'configured.hpp', configuration: configured)
prelude = import('fs').copyfile('prelude.hpp', install: true, install_dir: tools_dir)

subdir('run')
command = executable('tapeflow', 'installation.cpp', 'main.cpp', run_sources, cache_sources, processors_source,
  include_directories: [public_includes, private_includes],
  dependencies: dependency('CLI11', include_type: 'system'),
  override_options: ['optimization=0'],  # It mostly waits for files and compilers, and so builds three times as fast.
  install: true)
installed_targets += [command, prelude]
# Before it starts the subcommand NAME, the launcher builds the target for-NAME.
alias_target('for-help', command)
alias_target('for-run', command, prelude, shared_lib)

# The tools find the library by a relative path, so that an installation can be moved.
tools_to_prefix = '$ORIGIN'
foreach part : tools_dir.split('/')
  tools_to_prefix += '/..'
endforeach
foreach name, tool : tools
  program = executable('tapeflow-' + name, tool['sources'],
    include_directories: private_includes,
    dependencies: tool['dependencies'],
    install: true,
    install_dir: tools_dir,
    install_rpath: tools_to_prefix / get_option('libdir'))
  installed_targets += program
  alias_target('for-' + name, command, program)
endforeach
