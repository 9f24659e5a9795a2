// Checkpoint: adding parts, saving and restoring. parts/ finds out what the added objects hold at that time, and
// entries.hpp maps that to the tensors of the file.
#include "tapeflow/train/checkpoint.hpp"

#include <charconv>
#include <optional>
#include <set>

#include "lib/checkpoint/entries.hpp"
#include "lib/checkpoint/parts/part.hpp"
#include "lib/io/safetensors.hpp"
#include "lib/io/support/files.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/optimize/optimizer_state.hpp"
#include "lib/optimize/replicas/replica_group.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/io/io.hpp"
#include "tapeflow/random_state.hpp"

namespace tapeflow {
namespace {

constexpr const char* kFormat = "tapeflow-checkpoint";
constexpr uint64_t kFirstVersion = 1;
constexpr uint64_t kLatestVersion = 2;  // It adds documents.

// A file has the lowest version that can hold its parts, so that more releases can open it.
io::Metadata make_metadata(const detail::CheckpointContents& contents) {
  const uint64_t version = contents.documents.empty() ? kFirstVersion : kLatestVersion;
  const random::State random_state = random::get_state();
  return {{"format", kFormat},
          {"format_version", std::to_string(version)},
          {"random_seed", std::to_string(random_state.seed)},
          {"random_draws", std::to_string(random_state.draws)}};
}

uint64_t number_in(const io::Metadata& metadata, const std::string& key) {
  if (!metadata.contains(key)) fail("its metadata has no {}", key);
  const std::string& text = metadata.at(key);
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("its {} is {}, not a number", key, io::quote(text));
  }
  return number;
}

/// Checks the format's version. Gives the random state, or nothing for a safetensors file that is not a checkpoint.
std::optional<random::State> read_metadata(const io::Metadata& metadata) {
  if (!metadata.contains("format") || metadata.at("format") != kFormat) return std::nullopt;
  if (const uint64_t version = number_in(metadata, "format_version");
      version < kFirstVersion || version > kLatestVersion) {
    fail("it has format version {}, and this tapeflow reads up to version {}; use a newer tapeflow", version,
         kLatestVersion);
  }
  return random::State{.seed = number_in(metadata, "random_seed"), .draws = number_in(metadata, "random_draws")};
}

using StoredTensors = std::map<std::string, StoredTensor>;

StoredTensors tensors_in(io::SafetensorsFile& file) {
  StoredTensors stored;
  for (const io::SafetensorsFile::Entry& entry : file.entries()) {
    const auto read_into = [&file, &entry](void* values) { file.read_into(entry, values); };
    stored.emplace(entry.name,
                   StoredTensor{.dtype = entry.array.type->dtype, .shape = entry.array.shape, .read_into = read_into});
  }
  return stored;
}

/// The line of the error message that says why a stored tensor cannot be restored, or "" if it can.
std::string describe_fault(const std::string& name, const CheckpointEntry& entry, const StoredTensor& stored) {
  if (!entry.fits(stored)) {
    return fmt::format("\n  mis-shaped: {} is {} in the file, but {} here", io::quote(name),
                       describe(stored.dtype, stored.shape), describe(entry.dtype, entry.shape));
  }
  try {
    if (entry.check) entry.check(stored.read());
  } catch (const Error& error) {
    return fmt::format("\n  invalid: {}: {}", io::quote(name), error.message());
  }
  return "";
}

/// Gives the names that only one side has. Throws one error with every fault if the file cannot be restored.
Unrestored match_entries(const CheckpointEntries& entries, const StoredTensors& stored, const RestoreOptions& options) {
  Unrestored unmatched;
  std::string faults;
  for (const auto& [name, entry] : entries) {
    if (stored.contains(name)) {
      faults += describe_fault(name, entry, stored.at(name));
    } else {
      unmatched.missing.push_back(name);
    }
  }
  for (const auto& [name, tensor] : stored) {
    if (!entries.contains(name)) unmatched.extra.push_back(name);
  }

  // Even a partial restore refuses a file with no name in common, which must be the wrong file.
  const bool nothing_in_common = !entries.empty() && unmatched.missing.size() == entries.size();
  if (!options.partial || nothing_in_common) {
    for (const std::string& name : unmatched.missing) faults += "\n  missing from the file: " + io::quote(name);
    for (const std::string& name : unmatched.extra) faults += "\n  extra in the file: " + io::quote(name);
    const bool names_differ = !unmatched.missing.empty() || !unmatched.extra.empty();
    if (names_differ && !nothing_in_common) faults += "\n{.partial = true} passes over missing and extra names";
  }

  if (!faults.empty()) fail("it does not match this checkpoint, so nothing was restored:{}", faults);
  return unmatched;
}

/// Opens the file and reads it through once, so that damage is found before anything is restored.
std::unique_ptr<io::SafetensorsFile> open_and_verify(const std::string& path) {
  // Replicas first wait for any save that rank 0 has begun, and afterwards make sure that all read the same bytes.
  ReplicaGroup* replicas = replica_group();
  if (replicas != nullptr) replicas->meet("opening a checkpoint", {});
  auto file = std::make_unique<io::SafetensorsFile>(path);
  const Tensors hash = {constant(static_cast<int64_t>(file->validate_and_hash()))};
  if (replicas != nullptr) replicas->meet("restoring a checkpoint", hash);
  return file;
}

// Memory is allocated for every entry before the first is written, so running out of memory changes nothing.
std::vector<PendingWrite> prepare_writes(const CheckpointEntries& entries, const StoredTensors& stored) {
  std::vector<PendingWrite> writes;
  writes.reserve(entries.size());
  try {
    for (const auto& [name, entry] : entries) {
      if (stored.contains(name)) writes.push_back(entry.prepare_write(stored.at(name)));
    }
  } catch (...) {
    for (const PendingWrite& write : writes) {
      if (write.cancel) write.cancel();
    }
    throw;
  }
  return writes;
}

void commit(const std::vector<PendingWrite>& writes) try {
  for (const PendingWrite& write : writes) write.commit();
} catch (const Error& error) {
  fail("it was read whole once, but not a second time, so only some values are restored; restore again: {}",
       error.message());
}

// Slots are named after their variables, so the slots of a variable that was not added could not be saved.
void require_variables_of_slots(const detail::CheckpointContents& contents) {
  std::set<uint64_t> known = contents.dropped_variables;
  for (const auto& [name, variable] : contents.variables) known.insert(variable.id());
  for (const auto& [name, optimizer] : contents.optimizers) {
    for (const Variable& variable : optimizer->variables_with_slots()) {
      if (known.contains(variable.id())) continue;
      fail("the optimizer {} has slots for {} {}, which is not in the checkpoint; add it, or a run cannot resume",
           io::quote(name), variable.name(), describe(variable.dtype(), variable.shape()));
    }
  }
}

}  // namespace

template <class Object>
void Checkpoint::add_part(const std::string& name, const Object& object) {
  io::with_context("Checkpoint", [&] {
    const auto require_free = [&](const std::string& wanted) {
      if (taken_names_.contains(wanted)) fail("the name {} is taken", io::quote(wanted));
    };
    if (name.empty()) fail("a name must not be empty");
    require_free(name);

    std::shared_ptr<detail::CheckpointPart> part = detail::make_part(name, object);
    std::set<std::string> names = detail::names_in(*part);
    for (const std::string& full_name : names) require_free(full_name);

    part->detach_earlier_parts(parts_);
    parts_.push_back(std::move(part));
    taken_names_.merge(names);
  });
}

void Checkpoint::add(const std::string& name, const Variable& variable) { add_part(name, variable); }
void Checkpoint::add(const std::string& name, const Variables& variables) { add_part(name, variables); }
void Checkpoint::add(const std::string& name, const nn::Module& module) { add_part(name, module); }
void Checkpoint::add(const std::string& name, const train::Optimizer& optimizer) { add_part(name, optimizer); }
void Checkpoint::add(const std::string& name, const data::Batches& batches) { add_part(name, batches); }
void Checkpoint::add(const std::string& name, const train::History& history) { add_part(name, history); }
void Checkpoint::add(const std::string& name, const data::TableEncoder& encoder) { add_part(name, encoder); }

void Checkpoint::adopt_last_part() { parts_.back()->adopt_temporary(); }

void Checkpoint::save(const std::string& path) const {
  refuse_while_tracing("Checkpoint::save");
  const ScopeGuard at_once = init_scope();

  // Every rank checks the parts, but only rank 0 writes.
  const detail::CheckpointContents contents = io::with_context(path, [&] { return detail::contents_of(parts_); });
  if (replica_rank() != 0) return;

  io::NamedTensors tensors;
  io::with_context(path, [&] {
    require_variables_of_slots(contents);
    for (const auto& [name, entry] : entries_of(contents)) tensors[name] = entry.read();
  });
  io::save_safetensors(path, tensors, make_metadata(contents));
}

Unrestored Checkpoint::restore(const std::string& path, const RestoreOptions& options) const {
  refuse_while_tracing("Checkpoint::restore");
  const ScopeGuard at_once = init_scope();
  return io::with_context(path, [&] {
    const detail::CheckpointContents contents = detail::contents_of(parts_);
    const std::unique_ptr<io::SafetensorsFile> file = open_and_verify(path);
    const std::optional<random::State> random_state = read_metadata(file->metadata());
    const CheckpointEntries entries = entries_of(contents);
    const StoredTensors stored = tensors_in(*file);
    Unrestored unmatched = match_entries(entries, stored, options);

    commit(prepare_writes(entries, stored));
    if (random_state && options.random_state) random::set_state(*random_state);
    return unmatched;
  });
}

}  // namespace tapeflow
