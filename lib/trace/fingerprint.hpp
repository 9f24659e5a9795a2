// Telling whether a function that runs again does the same as the first time, without keeping its tensors.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "lib/dispatch/context.hpp"

namespace tapeflow {

/// A summary of the ops that a function ran eagerly, and of the tensors other than its arguments that they used.
struct Fingerprint {
  /// Hashing a large captured tensor could cost more than the function does, so it is compared by id. A large tensor
  /// that the function made from constants alone has a new id in each run, so that one has a hash too.
  struct LargeTensor {
    uint64_t id;
    std::optional<uint64_t> hash;
  };

  bool matches(const Fingerprint& other) const;

  uint64_t hash = 0;  // Covers the ops, their attributes, how they are connected, and the values of small tensors.
  std::vector<LargeTensor> large_tensors = {};
  bool gathers = false;  // Whether the function may have gathered rows, which gives sparse gradients.
};

/// `Routine::fingerprint` of the function in an attribute, or 0 if it is no Routine.
uint64_t fingerprint_of(const Attr& function);

/// Builds the Fingerprint of the ops that run while it is open.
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
  void add_large_use(const Tensor& tensor);
  void add_attr(const Attr& attr);
  void give_number_to(const Tensor& tensor);

  Fingerprint fingerprint_;
  // Ids differ from run to run, so these map them to numbers that count the tensors in the order of their appearance.
  std::unordered_map<uint64_t, uint64_t> numbers_;        // For the arguments and the ops' outputs.
  std::unordered_map<uint64_t, uint64_t> large_numbers_;  // For other tensors that are large.
  uint64_t first_own_id_ = tensor_id_boundary();
};

}  // namespace tapeflow
