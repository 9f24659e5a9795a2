// The scope in which a layer is applied.
#pragma once

#include "lib/core/errors/origin.hpp"
#include "lib/nn/module/module_record.hpp"

namespace tapeflow::nn {

/// Puts the layer's path on the errors and the nodes that arise meanwhile. The first call also checks `list_parts`.
class LayerCall final : public ActiveLayer {
 public:
  explicit LayerCall(const Module& module) : module_(checked(module)), scope_(OriginScope::in_layer(*this)) {}
  LayerCall(const LayerCall&) = delete;
  ~LayerCall() {
    if (!made_variables_.empty()) report_variables();
  }

  std::string path() const override;

  /// Tells the layer that this thread is applying, if any, of a new variable.
  static void note_variable(const ConstructionPointer& made);

 private:
  static const Module& checked(const Module& module) {
    if (!ModuleRecord::of(module).is_checked()) check(module);
    return module;
  }
  static void check(const Module& module);
  void report_variables() const;

  const Module& module_;
  mutable bool has_named_parts_ = false;
  mutable std::vector<ConstructionPointer> made_variables_;
  OriginScope scope_;
};

}  // namespace tapeflow::nn
