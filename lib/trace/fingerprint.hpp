// Telling whether a function that runs again does the same as the first time, without keeping its tensors.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "lib/dispatch/context.hpp"

namespace tapeflow {

/// A summary of the ops that a function ran eagerly, and of what they took from elsewhere than its arguments.
struct Fingerprint {
  /// Hashing a large capture could cost more than the function does, so it is known by its id. One that the function
  /// made itself, from constants alone, has a new id in each run and is hashed.
  struct LargeTensor {
    uint64_t id;
    std::optional<uint64_t> hash;
  };

  bool matches(const Fingerprint& other) const;

  uint64_t hash = 0;  // Of the ops, their attributes and connections, and the small tensors and numbers.
  std::vector<LargeTensor> large_tensors = {};
  bool gathers = false;
};

/// That of the Routine in a function attribute, or 0 for a user's function.
uint64_t fingerprint_of(const Attr& function);

class FingerprintRecorder final : public Recorder {
 public:
  explicit FingerprintRecorder(const Tensors& arguments);

  bool tracks(const Tensor& /*tensor*/) const override { return true; }
  void record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs) override;

  Fingerprint finish(const Tensors& results);

 private:
  bool is_constant(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs) const;
  void add(uint64_t word);
  void add_use(const Tensor& tensor);
  void add_attr(const Attr& attr);
  void number(const Tensor& tensor);

  Fingerprint fingerprint_;
  // By id, in the order in which they were met: the arguments and the ops' outputs, and the large tensors.
  std::unordered_map<uint64_t, uint64_t> numbers_;
  std::unordered_map<uint64_t, uint64_t> large_numbers_;
  uint64_t first_own_id_ = tensor_id_boundary();
};

}  // namespace tapeflow
