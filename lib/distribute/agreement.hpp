// The handshake before each collective operation, in which the ranks compare what they are about to do. Its size is
// the same for every operation, so it completes even if the ranks are out of step, and they get an error, not a hang.
#pragma once

#include <string_view>
#include <vector>

#include "lib/distribute/communicator.hpp"
#include "lib/distribute/fingerprint.hpp"

namespace tapeflow::distribute {

/// What a rank adds to the handshake before an optimizer's step.
struct StepReport {
  double weight = 0;           // The weight of its gradients, or NaN if that is unknown.
  Fingerprint schedule = {};   // Of its learning rate.
  Fingerprint variables = {};  // Of the values of the variables that are due to be compared.
};

/// Throws in all ranks, and fails the job, unless `what` and `details` are the same in all. Gives each rank's report.
/// The caller holds `ranks.mutex`.
std::vector<StepReport> agree(Communicator& ranks, std::string_view what, Fingerprint details = {},
                              const StepReport& report = {});

/// `agree` for destructors and exit handlers, which must not throw: it prints the error to standard error instead. It
/// takes the mutex itself, and does nothing once the job has failed.
void agree_or_print(Communicator& ranks, std::string_view what);

}  // namespace tapeflow::distribute
