# A unity build: the source files of a folder are compiled as one unit. Most of the time for a single file goes into its
# headers, so this builds the libraries in less than half the time. Meson's own unity option cuts a target's files into
# groups of a fixed size, so that adding a file could make names clash in another folder.
#
# The kernels stay apart. Highway includes each of them once for every instruction set.
fs = import('fs')

sources_by_library = {'tapeflow': library_sources}
foreach name, parts : optional_libraries
  sources_by_library += {name: parts['sources']}
endforeach

units = {}  # By library.
units_by_folder = {}  # Without the helpers that optional libraries compile again.
foreach name, sources : sources_by_library
  library_units = []
  includes_by_folder = {}
  foreach source : sources
    # In a subproject, Meson's paths start at the outer project.
    folder = (meson.global_source_root() / fs.parent(source)).replace(meson.project_source_root() + '/', '')
    if folder.startswith('kernels/')
      library_units += source
    else
      include = '#include "@0@"'.format(folder / fs.name(source))
      includes_by_folder += {folder: includes_by_folder.get(folder, []) + include}
    endif
  endforeach

  foreach folder, includes : includes_by_folder
    unit = configure_file(input: 'unit.cpp.in', output: '@0@-@1@.cpp'.format(name, folder.underscorify()),
      configuration: {'folder': folder, 'includes': '\n'.join(includes)})
    library_units += unit
    if name == 'tapeflow' or not folder.startswith('lib/io/')
      units_by_folder += {folder: unit}
    endif
  endforeach
  units += {name: library_units}
endforeach
