// An error whose message its author has finished.
#pragma once

#include "tapeflow/error.hpp"

namespace tapeflow {

/// `fail_in` puts no op or node before its message.
class WordedError final : public Error {
 public:
  using Error::Error;
};

}  // namespace tapeflow
