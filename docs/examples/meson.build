# An example is NAME.cpp here. Its line gives the arguments for a brief run, which the tests make in the build folder,
# and the optional library that it needs, if any:
#   examples += {'train': {'arguments': ['--epochs', '1'], 'library': 'mpi'}}
examples = {}
examples += {'bundle_adjustment': {'arguments': ['--points', '20']}}
examples += {'char_transformer': {'arguments': ['--steps', '20', '--text', files('../internals/contributing.md')]}}
examples += {'custom_op': {}}
examples += {'early_stopping': {}}
examples += {'embeddings': {'arguments': ['--epochs', '3']}}
examples += {'fashion_cnn': {'arguments': ['--epochs', '1', '--examples', '200']}}
examples += {'gan': {'arguments': ['--steps', '10', '--eager']}}
examples += {'gpt2': {'arguments': ['--help']}}  # It needs a model, which the test 'results' writes.
examples += {'hamiltonian_monte_carlo': {'arguments': ['--samples', '300']}}
examples += {'lotka_volterra': {}}
examples += {'neural_ode': {'arguments': ['--epochs', '1']}}
examples += {'pendulum_controller': {'arguments': ['--steps', '10']}}
examples += {'pinn': {'arguments': ['--adam-steps', '50', '--lbfgs-steps', '10']}}
examples += {'fashion_mnist': {'arguments': ['--epochs', '1']}}
examples += {'fine_tune_onnx': {'arguments': ['--help'], 'library': 'onnx'}}  # The test 'results' runs it.
examples += {'fit_curve': {'arguments': ['--data', files('oscillation.csv')]}}
examples += {'tabular': {'arguments': ['--train', files('seedlings_train.csv'), '--test', files('seedlings_test.csv')]}}
examples += {'sequence_tagger': {'arguments': ['--epochs', '1'], 'library': 'onnx'}}
examples += {'resnet18': {'arguments': ['--examples', '16']}}
if get_option('b_sanitize') == 'none'  # Open MPI leaks.
  examples += {'fashion_replicas': {'arguments': ['--epochs', '1'], 'library': 'mpi'}}
endif

example_programs = []
foreach name, example : examples
  if example.has_key('library') and example['library'] not in optional_deps
    continue
  endif
  program = executable(name, name + '.cpp',
    dependencies: optional_deps.get(example.get('library', ''), tapeflow_dep),
    override_options: ['werror=true'],
    build_by_default: false)
  test(name, program, args: example.get('arguments', []), suite: 'examples', timeout: 600,
    env: cache_settings + {'OMPI_MCA_pml': 'ob1', 'OMPI_MCA_btl': 'self'})  # Keeps MPI off the network.
  example_programs += program
endforeach

if is_variable('python') and get_option('b_sanitize') == 'none'
  test('results', python, args: files('../../test/project/examples_test.py'), env: settings, depends: example_programs,
    suite: 'examples', timeout: 600)
endif
