#include "lib/graph/first_generation/deprecated_ops.hpp"

#include "lib/core/errors/fail.hpp"

namespace tapeflow {

void refuse_removed_op(const Signature& signature, int producer_version) {
  const bool is_deprecated = signature.removed_in_version > 0;
  if (is_deprecated && producer_version >= signature.removed_in_version) {
    fail("{}: the op was removed in graph version {}, and this graph has version {}: {}", signature.name,
         signature.removed_in_version, producer_version, signature.removal_reason);
  }
}

}  // namespace tapeflow
