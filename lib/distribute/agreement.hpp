// The exchange that starts every other one. Its size is fixed, so ranks that are out of step get an error and not a
// hang.
#pragma once

#include <string_view>
#include <vector>

#include "lib/distribute/communicator.hpp"
#include "lib/distribute/fingerprint.hpp"

namespace tapeflow::distribute {

/// What a rank says about its part in a step.
struct StepReport {
  double weight = 0;  // NaN if it cannot be told.
  Fingerprint schedule = {};
  Fingerprint variables = {};  // The values of those that are due to be compared.
};

/// Throws in all ranks, and fails the job, unless `what` and `details` are the same in all. Gives each rank's report.
std::vector<StepReport> agree(Communicator& ranks, std::string_view what, Fingerprint details = {},
                              const StepReport& report = {});

/// The same where nothing may be thrown: an error goes to standard error. Does nothing once the job has failed.
void agree_or_print(Communicator& ranks, std::string_view what);

}  // namespace tapeflow::distribute
