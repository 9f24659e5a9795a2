# An example is NAME.cpp here. Its line gives the arguments for a brief run, which the tests make in the build folder,
# and the optional library that it needs, if any:
#   examples += {'train': {'arguments': ['--epochs', '1'], 'library': 'mpi'}}
examples = {}
examples += {'char_transformer': {'arguments': ['--steps', '60', '--text', files('../contributing.md')]}}
examples += {'embeddings': {'arguments': ['--epochs', '3']}}
examples += {'fashion_mnist': {'arguments': ['--epochs', '1', '--traced']}}

foreach name, example : examples
  if example.has_key('library') and example['library'] not in optional_deps
    continue
  endif
  program = executable(name, name + '.cpp',
    dependencies: optional_deps.get(example.get('library', ''), tapeflow_dep),
    override_options: ['werror=true'],
    build_by_default: false)
  test(name, program, args: example.get('arguments', []), suite: 'examples', timeout: 600)
endforeach
