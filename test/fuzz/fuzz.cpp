// libFuzzer targets for the readers. A reader may return a result or throw a tf::Error. Anything else is a bug.
// Each target has a function that makes its seed inputs, and one that runs an input; kTargets lists them.
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "lib/io/support/atomic_file.hpp"
#include "lib/io/support/stored_array.hpp"
#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/einsum.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/graph_def.hpp"
#include "tapeflow/io/csv.hpp"
#include "tapeflow/onnx.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/checkpoint.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "tapeflow/transform/scan.hpp"
#include "test/support/scratch_folder.hpp"

namespace tapeflow {
namespace {

using namespace std::string_literals;
using Texts = std::vector<std::string>;

const ScratchFolder kFolder;
const std::string kInput = kFolder.path("input");
const std::string kCopy = kFolder.path("copy");

void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

// Whether `action` returns. If it throws an Error, the message must start with `start_of_error`.
template <class Action>
bool succeeds(const Action& action, std::string_view start_of_error = kInput) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    require(std::string_view(error.what()).starts_with(start_of_error), "an error starts with the file or the op");
    return false;
  }
}

bool same(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && io::bytes_of(a) == io::bytes_of(b);
}

bool same(const io::NamedTensors& a, const io::NamedTensors& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const auto& x, const auto& y) { return x.first == y.first && same(x.second, y.second); });
}

std::string contents(const std::string& path) { return io::read_file(path, UINT64_MAX); }

io::NamedTensors some_tensors() {
  return {{"a/b", constant({{1.5F, -2.0F, 3.0F}, {4.0F, 5.0F, 6.0F}})},
          {"é", constant(int64_t{7})},
          {"flags", constant({true, false})},
          {"none", zeros({2, 0}, float64)}};
}

Texts idx_seeds() {
  const std::string plain = "\0\0\x0b\2\0\0\0\2\0\0\0\3twelve bytes"s;
  gzFile packed = gzopen(kCopy.c_str(), "wb");
  gzwrite(packed, plain.data(), plain.size());
  gzclose(packed);
  return {plain, contents(kCopy)};
}

void fuzz_idx(const std::string& input) {
  succeeds([&] { io::load_idx(kFolder.write("input", input)); });
}

Texts npy_seeds() {
  Texts seeds;
  for (const auto& [name, tensor] : some_tensors()) {
    io::save_npy(kCopy, tensor);
    std::string file = contents(kCopy);
    seeds.push_back(file);
    file.replace(file.find("False"), 5, "True ");  // The same bytes in Fortran order.
    seeds.push_back(file);
  }
  return seeds;
}

void fuzz_npy(const std::string& input) {
  Tensor tensor;
  if (!succeeds([&] { tensor = io::load_npy(kFolder.write("input", input)); })) return;
  io::save_npy(kCopy, tensor);
  require(same(io::load_npy(kCopy), tensor), "a saved array reads back");
}

Texts npz_seeds() {
  Texts seeds;
  for (const bool compressed : {false, true}) {
    io::save_npz(kCopy, some_tensors(), {.compressed = compressed});
    seeds.push_back(contents(kCopy));
  }
  return seeds;
}

void fuzz_npz(const std::string& input) {
  io::NamedTensors tensors;
  if (!succeeds([&] { tensors = io::load_npz(kFolder.write("input", input)); })) return;
  if (!succeeds([&] { io::save_npz(kCopy, tensors); }, kCopy)) return;  // Saving may refuse a name that loaded.
  require(same(io::load_npz(kCopy), tensors), "a saved archive reads back");
}

Texts safetensors_seeds() {
  io::save_safetensors(kCopy, some_tensors(), {{"note", "two\nlines"}});
  return {contents(kCopy), contents("test/fixtures/checkpoint-v1.safetensors")};
}

void fuzz_safetensors(const std::string& input) {
  io::NamedTensors tensors;
  io::Metadata metadata;
  if (!succeeds([&] { tensors = io::load_safetensors(kFolder.write("input", input), &metadata); })) return;
  io::save_safetensors(kCopy, tensors, metadata);
  io::Metadata again;
  require(same(io::load_safetensors(kCopy, &again), tensors) && again == metadata, "saved tensors read back");
}

// A training run with every kind of checkpoint part. Only the kernel is trained, so the bias has no optimizer slots.
struct Run {
  Run() {
    checkpoint.add("model", Variables{kernel, bias});
    checkpoint.add("optimizer", adam);
    checkpoint.add("batches", batches);
  }
  void step() {
    if (const auto batch = batches.next()) {
      adam.minimize([&] { return reduce_sum((*batch)[0] * kernel + bias); }, {kernel});
    }
  }
  std::string state() const {
    checkpoint.save(kCopy);
    return contents(kCopy);
  }

  Variable kernel{ones({2})};
  Variable bias{0.0F};
  train::Adam adam{{.learning_rate = train::cosine_decay(0.1, 20)}};
  data::Batches batches{ones({5, 2}), {.batch_size = 2}};
  Checkpoint checkpoint;
};

Texts checkpoint_seeds() {
  Run run;
  Texts seeds = {run.state()};
  run.step();
  run.step();
  seeds.push_back(run.state());
  return seeds;
}

void fuzz_checkpoint(const std::string& input) {
  kFolder.write("input", input);
  random::set_seed(1);
  Run run;
  if (input.size() % 2 == 0) run.step();  // Half of the inputs are restored into a run that has already trained.
  const std::string before = run.state();
  for (const bool partial : {false, true}) {
    if (succeeds([&] { run.checkpoint.restore(kInput, {.partial = partial}); })) {
      const std::string restored = run.state();
      const Run other;
      other.checkpoint.restore(kCopy);
      require(other.state() == restored, "a saved run is restored exactly");
      succeeds([&] { run.step(); }, "Batches");
      return;
    }
    require(run.state() == before, "a refused restore changes nothing");
  }
}

Texts csv_seeds() {
  return {"\nt,y\n0.5,\"1,234.5\"\n2,NA\n",
          "\n\xef\xbb\xbfsep=;\r\nTitle\r\nt;y;\r\n1.234;2,5;\r\n;;\r\n",
          "T\n# t\ty\n1e3\t'=x\n-inf\t\"two\n\"\"lines\"\"\"\n",
          "ch;,sm\nt;y\ns;m\n1 200;a\n-;b\n",
          "H2\nx\n1|2\n",
          "\n# run 4\n# t y\n 1.5 -2\n# again\n-3.5  4\n",
          "\n\"t\",\"y\"\n\"1\",45%,true\n\"2\",5%,FALSE\n",
          "Tv\nt,y,z\n01/02/2024 1:02:03.5 PM,300,9007199254740993\n01/13/2024,a,1\n1/1/2024,b,2\n",
          "de\nt;y\n1.3.24;\xe4\nTotal;2\n"};
}

// Each letter of the input's first line sets an option.
io::CsvOptions csv_options(std::string_view letters) {
  io::CsvOptions options;
  for (const char letter : letters) {
    if (letter == 'k') options.columns.emplace_back(options.columns.empty() ? "y" : "column1");
    if (letter == 'x') options.exclude = {"t"};
    if (letter == 'c') options.categorical = {"y"};
    if (letter == 't') options.text_columns = io::TextColumns::exclude;
    if (letter == 'T') options.text_columns = io::TextColumns::categorical;
    if (letter == ';' || letter == ' ' || letter == '\t') options.separator = letter;
    if (letter == '.' || letter == ',') options.decimal = letter;
    if (letter == 'h' || letter == 'H') options.header = letter == 'h';
    if (letter >= '0' && letter <= '3') options.first_line = letter - '0';
    if (letter == 's') options.skip_lines = {2};
    if (letter == 'm') options.missing = {"-"};
    if (letter == 'd') options.date_format = "%d.%m.%y";
    if (letter == 'e') options.encoding = "latin1";
    if (letter == 'E') options.encoding = "UTF-16";
    if (letter == 'v') options.convert_text = true;
    if (letter == 'K') options.keep_totals = true;
  }
  return options;
}

void fuzz_csv(const std::string& input) {
  const size_t line_end = std::min(input.find('\n'), input.size());
  const size_t file_start = std::min(line_end + 1, input.size());
  const io::CsvOptions options = csv_options(input.substr(0, line_end));
  kFolder.write("input", input.substr(file_start));

  io::Table table;
  if (!succeeds([&] { table = io::load_csv(kInput, options); })) return;
  for (const auto& [name, texts] : table.categories) {
    for (const double code : table.column(name).to_vector<double>()) {
      require(std::isnan(code) || code < static_cast<double>(texts.size()),
              "a category's value is a place in its list");
    }
  }
  if (table.columns.empty()) return;

  table.categories.clear();
  io::save_csv(kCopy, table);
  const std::string saved = contents(kCopy);
  const io::Table again = io::load_csv(kCopy, {.separator = ',', .keep_totals = true});
  require(again.columns == table.columns, "saved names read back");
  io::save_csv(kCopy, again);
  require(contents(kCopy) == saved, "saved numbers read back");
}

Texts graph_seeds() {
  using Forward = std::function<Tensor(const Tensor&)>;
  Texts seeds = {contents("test/fixtures/reference/graphs/mlp.pb")};
  for (const Forward& forward : std::vector<Forward>{
           [](const Tensor& x) {
             return nn::gelu(x)(0, Slice{1, 3});
           },
           [](const Tensor& x) {
             return nn::max_pool(nn::conv2d(x, ones({1, 2, 2, 1})), {2, 2});
           },
           [](const Tensor& x) { return concat(split(x, 2, 1), -1); },
           [](const Tensor& x) { return reshape(transpose(x), shape(x)); },
           [](const Tensor& x) {
             return einsum("...ij,jk", x, ones({2, 1}));
           },
           [](const Tensor& x) {
             return cast(reduce_sum(gather(x, constant({0})), {1, 2}), boolean);
           },
       }) {
    io::export_graph_def(kCopy, forward, float32, {-1, 4, 4, 2});
    seeds.push_back(contents(kCopy));
  }
  return seeds;
}

void fuzz_graph(const std::string& input) {
  Operations nodes;
  if (!succeeds([&] { nodes = io::import_graph_def(kFolder.write("input", input)).operations(); })) return;
  const auto is_large = [](const Operation& node) { return node.type() == "Const" && node.output().size() > 1 << 16; };
  if (std::any_of(nodes.begin(), nodes.end(), is_large)) return;
  const Tensors outputs = nodes.back().outputs();
  if (!succeeds([&] { io::export_graph_def(kCopy, outputs); }, kCopy)) return;
  const Tensor again = io::import_graph_def(kCopy).get_operation(nodes.back().name()).output();
  require(again.dtype() == outputs[0].dtype() && again.shape().is_compatible_with(outputs[0].shape()),
          "an exported graph reads back");
}

Texts onnx_seeds() {
  Texts seeds;
  for (const char* name : {"encoder_script", "encoder_dynamo", "lstm_script", "resnet_script"}) {
    seeds.push_back(contents("test/fixtures/reference/onnx/"s + name + ".onnx"));
  }
  const Variable gain(ones({2}));
  const auto step = [&](const Tensor& sum, const Tensor& row) {
    const auto scaled = [&] { return row * gain; };
    return std::pair(sum + cond(reduce_sum(row) > 0, scaled, [&] { return row; }), sum);
  };
  const auto running_sums = [&](const Tensor& x) { return scan(step, zeros({2}), x); };
  for (const bool external_data : {false, true}) {
    io::save_onnx(kCopy, running_sums, {{"x", float32, {-1, 2}}}, {.external_data = external_data});
    seeds.push_back(contents(kCopy));
  }
  return seeds;
}

// It does not run the model, which may rightly ask for any time and memory.
void fuzz_onnx(const std::string& input) {
  kFolder.write("copy.data", std::string(sizeof(float) * 2, '\0'));  // The external weights of a seed.
  std::optional<io::OnnxModel> model;
  if (!succeeds([&] { model = io::load_onnx(kFolder.write("input", input)); })) return;
  require(model->clone().named_variables().size() == model->get_weights().size(), "a model's weights can be listed");
}

Texts einsum_seeds() {
  return {"bij,bjk->bki|223|232", "i...j,...j->...i|212|232", "iij,k|223|2", "ij, ...kl, jk|23|122|32", "i->ii|0"};
}

// The input is an equation and then, after a bar for each operand, a digit for each extent.
void fuzz_einsum(const std::string& input) {
  const size_t bar = std::min(input.find('|'), input.size());
  std::vector<std::vector<int64_t>> shapes;
  for (const unsigned char letter : input.substr(bar)) {
    if (letter == '|') {
      shapes.emplace_back();
    } else if (shapes.back().size() < Shape::kMaxRank) {
      shapes.back().push_back(letter % 4);
    }
  }
  random::set_seed(1);
  Tensors operands;
  for (const Shape shape : shapes) operands.push_back(random::uniform(shape, {.dtype = float64}));

  GradientTape tape;
  for (const Tensor& operand : operands) tape.watch(operand);
  Tensor result;
  if (!succeeds([&] { result = einsum(input.substr(0, bar), operands); }, "Einsum")) return;
  const Tensor loss = reduce_sum(result * result);
  Gradients gradients;
  // The gradient may fail, because it can need a tensor with more than the highest rank.
  if (!succeeds([&] { gradients = tape.gradient(loss, operands); }, /*start_of_error=*/"")) return;

  // The loss is a quadratic form in each operand x, so the dot product of x and its gradient is twice the loss.
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto half = reduce_sum(gradients[i].dense() * operands[i]).item<double>() / 2;
    require(std::abs(half - loss.item<double>()) <= 1e-9 * half, "the gradient agrees with the result");
  }
}

struct Target {
  const char* name;
  Texts (*seeds)();
  void (*run)(const std::string& input);
};

constexpr Target kTargets[] = {
    {"idx", idx_seeds, fuzz_idx},
    {"npy", npy_seeds, fuzz_npy},
    {"npz", npz_seeds, fuzz_npz},
    {"safetensors", safetensors_seeds, fuzz_safetensors},
    {"checkpoint", checkpoint_seeds, fuzz_checkpoint},
    {"csv", csv_seeds, fuzz_csv},
    {"graphdef", graph_seeds, fuzz_graph},
    {"onnx", onnx_seeds, fuzz_onnx},
    {"einsum", einsum_seeds, fuzz_einsum},
};

const Target* chosen = nullptr;

// Reads this program's own flags. They start with two dashes, so libFuzzer ignores them.
void take_flags(const Texts& flags) {
  const auto is_given = [&](const std::string& flag) { return std::count(flags.begin(), flags.end(), flag) > 0; };
  for (const Target& target : kTargets) {
    if (is_given("--list")) std::puts(target.name);
    if (is_given("--target="s + target.name)) chosen = &target;
  }
  if (is_given("--list")) std::exit(0);
  if (chosen == nullptr) {
    std::fputs("pass --target=NAME, with a name from --list\n", stderr);
    std::exit(2);
  }
  for (const std::string& flag : flags) {
    if (!flag.starts_with("--write-seeds=")) continue;
    const std::string folder = flag.substr(flag.find('=') + 1);
    const Texts seeds = chosen->seeds();
    for (size_t i = 0; i < seeds.size(); ++i) io::save_text(folder + "/seed" + std::to_string(i), seeds[i]);
    std::exit(0);
  }
}

}  // namespace
}  // namespace tapeflow

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  tapeflow::take_flags({*arguments, *arguments + *count});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  tapeflow::chosen->run({data, size});
  return 0;
}
