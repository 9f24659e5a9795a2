// Makes docs/reference/ops.md from the registry. `op_reference write PAGE` writes it; `op_reference check PAGE` fails
// if it is stale.
#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <initializer_list>
#include <sstream>
#include <string>
#include <string_view>

#include "lib/dispatch/op_access.hpp"
#include "tapeflow/extend/registry.hpp"

namespace {

namespace tf = tapeflow;

constexpr const char* kCommand = "ninja -C build op-reference";

constexpr const char* kIntroduction = R"(# Op reference

This page lists tapeflow's {} low-level ops. A graph's nodes are made of them, and `tf::execute_op` runs them by name.
Most programs call functions such as `tf::matmul` instead, and [the API reference](api/README.md) describes those. Use
this page to read a profile or a graph, or to see which ops of a [TensorFlow graph](graph_def.md) import as they are.

A signature lists the inputs, and then the attributes. `N * T` is a list of `N` tensors of one dtype, and `T...` is a
list of tensors of any dtypes. An op with a gradient also has higher derivatives, up to [a few limits](limits.md). A
stateful op keeps its place in a traced function, and is never merged with another or computed in advance.

The column `vmap` says how the op runs on a batch under [`tf::vmap`](../guide/batching.md):

| `vmap` | The op runs |
|---|---|
| yes | On the whole batch at once |
| loop | Once for each example |
| no | Only on inputs that all examples share, because their values decide the shape of the result |
| once | Once for the whole batch. A value that differs between examples cannot be assigned to a variable. |

An op marked "yes" runs once for each example if an input that holds an axis or a shape differs between examples. It
throws if the shape of its result could then differ too.

`{}` generates this page from the registry of ops.

| Op | Signature | Gradient | `vmap` | Notes |
|---|---|---|---|---|
)";

bool is_one_of(const tf::OpDef& op, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, op.name()) != names.end();
}

bool takes_variable(const tf::OpDef& op) {
  const auto is_variable = [](const tf::ArgDef& input) { return input.role != tf::ArgRole::value; };
  return std::any_of(op.signature().inputs.begin(), op.signature().inputs.end(), is_variable);
}

// It follows the order in which lib/transform/batched_replay.cpp chooses a rule.
const char* vmap_entry(const tf::OpDef& op) {
  if (op.has(tf::Trait::shape_only) || is_one_of(op, {"CustomGradient"})) return "yes";
  if (takes_variable(op)) return "once";
  if (is_one_of(op, {"Range", "RepeatedRange", "Unique", "Where"})) return "no";
  const bool has_rule = behaviour(op).batching != nullptr || is_elementwise(op);
  if (has_rule || op.has(tf::Trait::maps_leading_axes) || op.has_decomposition()) return "yes";
  return op.signature().inputs.size() == 0 ? "once" : "loop";
}

std::string row_of(const tf::OpDef& op) {
  std::string signature;
  for (const char letter : to_string(op.signature()).substr(op.name().size())) {
    signature += letter == '|' ? std::string("\\|") : std::string(1, letter);
  }
  std::string notes = op.has(tf::Trait::stateful) ? "Stateful. " : "";
  if (const int version = op.signature().removed_in_version; version > 0) {
    notes += fmt::format("Refused from graph version {}. ", version);
  }
  return fmt::format("| {} | `{}` | {} | {} | {}|\n", op.name(), signature, op.has_gradient() ? "yes" : "no",
                     vmap_entry(op), notes);
}

std::string page() {
  const std::vector<std::string> names = tf::list_ops();
  std::string text = fmt::format(fmt::runtime(kIntroduction), names.size(), kCommand);
  for (const std::string& name : names) text += row_of(tf::find_op(name));
  return text;
}

int complain(const std::string& message) {
  fmt::print(stderr, "{}\n", message);
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string action = argc == 3 ? argv[1] : "";
  if (action == "write") {
    std::ofstream file(argv[2]);
    file << page() << std::flush;
    return file ? 0 : complain(fmt::format("cannot write {}", argv[2]));
  }
  if (action != "check") return complain("usage: op_reference write|check PAGE");
  std::ostringstream found;
  found << std::ifstream(argv[2]).rdbuf();
  return found.str() == page() ? 0 : complain(fmt::format("{} is stale; regenerate it with: {}", argv[2], kCommand));
}
