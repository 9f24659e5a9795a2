#include "tapeflow/checkpoint.hpp"

#include <charconv>
#include <optional>
#include <set>

#include "lib/io/files.hpp"
#include "lib/nn/module_tree.hpp"
#include "lib/ops/host_state.hpp"
#include "lib/train/checkpoint_entries.hpp"
#include "lib/train/optimizer_state.hpp"
#include "lib/train/replica_group.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/io.hpp"
#include "tapeflow/random_state.hpp"

namespace tapeflow {
namespace {

constexpr const char* kFormat = "tapeflow-checkpoint";
constexpr uint64_t kFormatVersion = 1;

io::Metadata make_metadata() {
  const random::State random_state = random::get_state();
  return {{"format", kFormat},
          {"format_version", std::to_string(kFormatVersion)},
          {"random_seed", std::to_string(random_state.seed)},
          {"random_draws", std::to_string(random_state.draws)}};
}

uint64_t number_in(const io::Metadata& metadata, const std::string& key) {
  if (!metadata.contains(key)) fail("its metadata has no {}", key);
  const std::string& text = metadata.at(key);
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    fail("its {} is {}, not a number", key, io::quote(text));
  return number;
}

/// The random state, or nothing for a safetensors file that is not a checkpoint.
std::optional<random::State> read_metadata(const io::Metadata& metadata) {
  if (!metadata.contains("format") || metadata.at("format") != kFormat) return std::nullopt;
  if (const uint64_t version = number_in(metadata, "format_version"); version != kFormatVersion) {
    fail("it has format version {}, and this tapeflow reads version {}; use a newer tapeflow", version, kFormatVersion);
  }
  return random::State{.seed = number_in(metadata, "random_seed"), .draws = number_in(metadata, "random_draws")};
}

/// A line of the error if a stored tensor cannot be restored, and else "".
std::string misfit(const std::string& name, const CheckpointEntry& entry, const Tensor& stored) {
  if (!entry.fits(stored)) {
    return fmt::format("\n  mis-shaped: {} is {} in the file, but {} here", io::quote(name), describe(stored),
                       describe(entry.dtype, entry.shape));
  }
  try {
    if (entry.check) entry.check(stored);
  } catch (const Error& error) {
    return fmt::format("\n  invalid: {}: {}", io::quote(name), error.message());
  }
  return "";
}

Unrestored compare(const CheckpointEntries& entries, const io::NamedTensors& stored, bool partial) {
  Unrestored left;
  std::string faults;
  for (const auto& [name, entry] : entries) {
    if (stored.contains(name)) {
      faults += misfit(name, entry, stored.at(name));
    } else {
      left.missing.push_back(name);
    }
  }
  for (const auto& [name, tensor] : stored) {
    if (!entries.contains(name)) left.extra.push_back(name);
  }
  const bool disjoint = !entries.empty() && left.missing.size() == entries.size();
  if (!partial || disjoint) {
    for (const std::string& name : left.missing) faults += "\n  missing from the file: " + io::quote(name);
    for (const std::string& name : left.extra) faults += "\n  extra in the file: " + io::quote(name);
    if (!disjoint && left.missing.size() + left.extra.size() > 0) {
      faults += "\n{.partial = true} passes over missing and extra names";
    }
  }
  if (!faults.empty()) fail("it does not match this checkpoint, so nothing was restored:{}", faults);
  return left;
}

// Replicas wait for any save that rank 0 has begun, and make sure that they all read the same.
io::NamedTensors load_in_step(const std::string& path, io::Metadata& metadata) {
  ReplicaGroup* replicas = replica_group();
  if (replicas == nullptr) return io::load_safetensors(path, &metadata);
  replicas->meet("opening a checkpoint", {});
  io::NamedTensors stored = io::load_safetensors(path, &metadata);
  Tensors contents;
  for (const auto& [name, tensor] : stored) contents.push_back(tensor);
  replicas->meet("restoring a checkpoint", contents);
  return stored;
}

}  // namespace

void Checkpoint::claim(const std::string& name) const {
  if (name.empty()) fail("Checkpoint: a name must not be empty");
  if (variables_.contains(name) || optimizers_.contains(name) || batches_.contains(name)) {
    fail("Checkpoint: the name {} is taken", io::quote(name));
  }
}

void Checkpoint::require_same_modules(const std::string& path) const {
  for (const auto& [name, was_replaced] : was_replaced_) {
    if (!was_replaced()) continue;
    fail(
        "{}: the module {} was assigned to after it was added, so the checkpoint has its old variables; copy values "
        "with set_weights, or make a new Checkpoint",
        path, io::quote(name));
  }
}

void Checkpoint::add_all(const std::string& name, const std::vector<nn::NamedVariable>& variables) {
  claim(name);
  std::map<std::string, Variable> added;
  for (const auto& [path, variable] : variables) {
    const std::string full_name = path.empty() ? name : name + "/" + path;
    claim(full_name);
    if (!variable.defined()) fail("Checkpoint: the variable {} is an empty handle", io::quote(full_name));
    added[full_name] = variable;
  }
  variables_.merge(added);
}

void Checkpoint::add(const std::string& name, const Variable& variable) { add_all(name, {{"", variable}}); }

void Checkpoint::add(const std::string& name, const Variables& variables) {
  std::vector<nn::NamedVariable> numbered;
  for (const Variable& variable : variables) numbered.push_back({std::to_string(numbered.size()), variable});
  add_all(name, numbered);
}

void Checkpoint::add(const std::string& name, const nn::Module& module) {
  add_all(name, module.named_variables());
  was_replaced_[name] = nn::ModuleTree(module).watch_for_replacement();
}

void Checkpoint::add(const std::string& name, const train::Optimizer& optimizer) {
  claim(name);
  optimizers_[name] = train::OptimizerAccess::state(optimizer);
}

void Checkpoint::add(const std::string& name, const data::Batches& batches) {
  claim(name);
  batches_.emplace(name, batches);
}

void Checkpoint::save(const std::string& path) const {
  refuse_while_tracing("Checkpoint::save");
  require_same_modules(path);
  if (replica_rank() != 0) return;
  const ScopeGuard at_once = init_scope();
  io::NamedTensors tensors;
  io::with_context(path, [&] {
    std::set<uint64_t> named;
    for (const auto& [name, variable] : variables_) named.insert(variable.id());
    for (const auto& [name, optimizer] : optimizers_) {
      for (const Variable& variable : optimizer->variables_with_slots()) {
        if (named.contains(variable.id())) continue;
        fail("the optimizer {} has slots for {} {}, which is not in the checkpoint; add it, or a run cannot resume",
             io::quote(name), variable.name(), describe(variable.dtype(), variable.shape()));
      }
    }
    for (const auto& [name, entry] : CheckpointEntries(*this)) tensors[name] = entry.read();
  });
  io::save_safetensors(path, tensors, make_metadata());
}

Unrestored Checkpoint::restore(const std::string& path, const RestoreOptions& options) const {
  refuse_while_tracing("Checkpoint::restore");
  require_same_modules(path);
  const ScopeGuard at_once = init_scope();
  io::Metadata metadata;
  const io::NamedTensors stored = load_in_step(path, metadata);
  return io::with_context(path, [&] {
    const std::optional<random::State> random_state = read_metadata(metadata);
    const CheckpointEntries entries(*this);
    Unrestored left = compare(entries, stored, options.partial);
    for (const auto& [name, entry] : entries) {
      if (stored.contains(name)) entry.write(stored.at(name));
    }
    if (random_state && options.random_state) random::set_state(*random_state);
    return left;
  });
}

}  // namespace tapeflow
