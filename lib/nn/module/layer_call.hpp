// The scope in which a layer is applied. `Module::operator()` opens one. A built-in layer's other entry points, such as
// `LSTM::run`, open their own.
//
// The scope puts the layer's path on the errors and graph nodes that arise in it. It also catches unlisted members that
// did not exist yet when the module's constructor ended:
//
//     if (!gain.defined()) gain = Variable(1.0F);  // In `forward`, and list_parts does not name `gain`.
//     return gain * x;                             // The module's next use throws.
#pragma once

#include <string>
#include <vector>

#include "lib/core/errors/origin.hpp"
#include "lib/nn/module/module_record.hpp"

namespace tapeflow::nn {

class LayerCall final : public ActiveLayer {
 public:
  /// On a module's first call, throws if its `list_parts` leaves out a member.
  explicit LayerCall(const Module& module) : module_(checked(module)), scope_(OriginScope::in_layer(*this)) {}
  LayerCall(const LayerCall&) = delete;
  ~LayerCall() {
    if (!new_variables_.empty()) record_new_variables();
  }

  std::string path() const override;

  /// Tells this thread's innermost call, if there is one, that a variable was made.
  static void note_variable(const ConstructionPointer& made);

 private:
  // This runs before `scope_` opens, while the innermost layer is still the caller.
  static const Module& checked(const Module& module) {
    if (!ModuleRecord::of(module).is_checked()) check_members(module);
    return module;
  }
  static void check_members(const Module& module);
  void record_new_variables() const;

  const Module& module_;
  mutable bool has_refreshed_paths_ = false;  // Used in the outermost call only.
  mutable std::vector<ConstructionPointer> new_variables_;
  OriginScope scope_;
};

}  // namespace tapeflow::nn
