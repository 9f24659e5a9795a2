// Sequential, the module that applies its layers one after another.
#include "tapeflow/nn/module.hpp"

#include "lib/core/errors/fail.hpp"
#include "lib/core/tracking/handle_watch.hpp"
#include "lib/nn/module/module_status.hpp"

namespace tapeflow::nn {

Module& Sequential::add(std::unique_ptr<Module> layer) {
  if (layer == nullptr) fail("Sequential: the layer to add is null");

  // Checkpoints notice the change by the revision, and traces by the identity.
  ++status()->revision;
  identity_ = make_watchable_tensor();

  layers_.push_back(std::move(layer));
  return *layers_.back();
}

const Module& Sequential::operator[](int64_t position) const {
  HandleWatch::note_read(identity_);
  const auto count = static_cast<int64_t>(size());
  if (position < -count || position >= count) fail("Sequential: there is no layer {} among {}", position, count);
  return *layers_[position < 0 ? position + count : position];
}

void Sequential::list_parts(Parts& parts) const {
  for (size_t i = 0; i < size(); ++i) parts.add(std::to_string(i), *layers_[i]);
}

Tensor Sequential::forward(const Tensor& x) const {
  Tensor result = x;
  for (const auto& layer : layers_) result = (*layer)(result);
  return result;
}

Sequential Sequential::rebuild() const {
  Sequential fresh;
  for (const auto& layer : layers_) fresh.add(layer->rebuild_module());
  return fresh;
}

}  // namespace tapeflow::nn
