// The scope in which a layer is applied.
#pragma once

#include "lib/core/origin.hpp"
#include "lib/nn/module_record.hpp"

namespace tapeflow::nn {

/// Puts the layer's path on the errors and the nodes that arise meanwhile. The first call also checks `list_parts`.
class LayerCall final : public ActiveLayer {
 public:
  explicit LayerCall(const Module& module) : module_(checked(module)), scope_(OriginScope::in_layer(*this)) {}

  std::string path() const override;

 private:
  static const Module& checked(const Module& module) {
    if (!ModuleRecord::of(module).is_checked()) check(module);
    return module;
  }
  static void check(const Module& module);

  const Module& module_;
  mutable bool has_named_parts_ = false;
  OriginScope scope_;
};

}  // namespace tapeflow::nn
