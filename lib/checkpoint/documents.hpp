// The parts whose size is not known until they are restored. Each is stored as JSON text
// (docs/reference/checkpoint_format.md).
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "tapeflow/train/history.hpp"
#include "tapeflow/train/table_encoder.hpp"

namespace tapeflow::detail {

/// A handle to the state of such a part.
struct Document {
  std::function<std::string()> to_text;
  /// Throws unless the text is valid. It changes nothing, and gives the action that restores the part.
  std::function<std::function<void()>(std::string_view text)> prepare_restore;
};

Document uncounted_handle(const train::History& history);
Document uncounted_handle(const data::TableEncoder& encoder);

}  // namespace tapeflow::detail
