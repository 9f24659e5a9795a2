// Importing TensorFlow's graphs.
#include <algorithm>
#include <functional>

#include "tapeflow/activation.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/einsum.hpp"
#include "tapeflow/graph_def.hpp"
#include "tapeflow/reduction.hpp"
#include "test/fuzz/target.hpp"

namespace tapeflow::fuzz {
namespace {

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

}  // namespace

constinit const Target kGraphDef{"graphdef", graph_seeds, fuzz_graph};

}  // namespace tapeflow::fuzz
