#include "lib/distribute/agreement.hpp"

#include <cstdio>

#include "tapeflow/format.hpp"

namespace tapeflow::distribute {
namespace {

/// What each rank sends in the handshake.
struct Announcement {
  uint64_t what_hash;
  Fingerprint details;
  StepReport report;
  char what[152] = {};  // For errors only, and cut short if need be.
};
static_assert(sizeof(Announcement) == 192, "docs/reference/replicas.md gives this size");

[[noreturn]] void fail_out_of_step(Communicator& ranks, const std::string& message) {
  ranks.fail_job();
  throw Error(message);
}

}  // namespace

std::vector<StepReport> agree(Communicator& ranks, std::string_view what, Fingerprint details,
                              const StepReport& report) {
  if (ranks.failed()) throw Error("Replicas: the ranks are out of step since an earlier error, so the job has to end");

  Announcement own{.what_hash = std::hash<std::string_view>()(what), .details = details, .report = report};
  what.copy(own.what, sizeof(own.what) - 1);
  const std::vector<Announcement> everyone = ranks.gather(own);

  // Every rank compares the same announcements, so all of them throw the same error.
  const Announcement& first = everyone[0];
  std::vector<StepReport> reports;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    const Announcement& theirs = everyone[rank];
    if (theirs.what_hash != first.what_hash) {
      fail_out_of_step(
          ranks, fmt::format("Replicas: rank 0 is {}, but rank {} is {}; all ranks must build the same model, see the "
                             "same files (such as a checkpoint to resume from), and do the same things in the same "
                             "order",
                             std::string_view(first.what), rank, std::string_view(theirs.what)));
    }
    if (theirs.details != first.details) {
      fail_out_of_step(
          ranks,
          fmt::format("Replicas: ranks 0 and {} are both {}, but their shapes or values differ; build the same model "
                      "on all ranks, and give them the same files",
                      rank, std::string_view(first.what)));
    }
    reports.push_back(theirs.report);
  }
  return reports;
}

void agree_or_print(Communicator& ranks, std::string_view what) {
  if (ranks.failed()) return;
  try {
    const std::lock_guard lock(ranks.mutex);
    agree(ranks, what);
  } catch (const Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
}

}  // namespace tapeflow::distribute
