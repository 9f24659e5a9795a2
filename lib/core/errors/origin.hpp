// Finding where in the user's program an error comes from.
//
// The call stack locates an eager op. But a graph's node or a gradient rule runs long after the line that made it:
//
//   auto f = tf::function([&](const tf::Tensor& i) { return tf::gather(table, i); });  // The error names this line,
//   f(tf::constant(99));                                                               // though it is thrown here.
//
// So a node stores an Origin when it is made, and whoever runs it or its gradient rule opens an OriginScope. A new
// Error combines the open scopes with its own call stack (call_stack.hpp). Addresses become files and lines only when
// `what` is called (source_lines.hpp, which reads them through debug_info.hpp).
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "lib/core/errors/call_stack.hpp"

namespace tapeflow {

/// Where an op was made or an error was thrown. Any field may be empty.
struct Origin : std::enable_shared_from_this<Origin> {
  CallStack calls;
  CallStack forward_calls;  // In a backward pass, the call stack of the forward op that is being differentiated.
  std::string layer;        // The path of the layer that was being applied.
  std::string node;         // The name of the graph node.
};

using OriginPointer = std::shared_ptr<const Origin>;

/// A layer that is being applied. lib/nn/ implements this interface.
class ActiveLayer {
 public:
  /// As in "encoder/2 of Net", or "" if it is not known to be part of a model.
  virtual std::string path() const = 0;

 protected:
  ~ActiveLayer() = default;
};

/// Tells errors and new ops what this thread is working on, where the call stack cannot. The open scopes of a thread
/// form a linked list, innermost first.
class OriginScope {
 public:
  /// Applying a layer.
  static OriginScope in_layer(const ActiveLayer& layer) { return {Kind::layer, &layer}; }
  /// Running or copying a graph's node, whose origin may be null.
  static OriginScope in_node(const Origin* node) { return {Kind::node, node}; }
  /// Running the gradient rule of the op with that origin, which may be null.
  static OriginScope in_gradient_of(const Origin* forward) { return {Kind::gradient, forward}; }
  /// Tracing, from the function with that frame address. Other callers will reuse the trace, so the origins of its
  /// nodes leave out the stack frames and scopes outside this one.
  static OriginScope in_trace(const void* frame) { return {Kind::trace, frame}; }

  OriginScope(const OriginScope&) = delete;
  ~OriginScope() { innermost_ = outer_; }

  /// Points a scope made by `in_node` at another node, so that a plan needs only one scope for all its steps.
  void set_node(const Origin* node) { subject_ = node; }

  /// The node that is being run, or null if there is none or another scope has opened since.
  static const Origin* running_node() {
    const bool in_node = innermost_ != nullptr && innermost_->kind_ == Kind::node;
    return in_node ? static_cast<const Origin*>(innermost_->subject_) : nullptr;
  }
  /// The innermost and the outermost layer that this thread is applying, or null if there is none.
  static const ActiveLayer* innermost_layer();
  static const ActiveLayer* outermost_layer();

 private:
  friend Origin origin_of_error();
  friend Origin origin_of_op();

  enum class Kind { layer, node, gradient, trace };

  OriginScope(Kind kind, const void* subject) : kind_(kind), subject_(subject), outer_(innermost_) {
    innermost_ = this;
  }

  /// Adds what this scope knows to `origin`. Scopes are visited innermost first, and the first to set a field wins.
  void add_to(Origin& origin) const;

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local const OriginScope* innermost_ = nullptr;

  Kind kind_;
  const void* subject_;  // An ActiveLayer, an Origin or a frame address, according to `kind_`.
  const OriginScope* outer_;
};

/// The origin of an error that is being thrown on this thread.
Origin origin_of_error();

/// The origin to store with an op that is being made, in case it fails later when it runs or is differentiated.
Origin origin_of_op();

/// As in "in the layer encoder/2 of Net, at model.cpp:5, called from train.cpp:20". It is "" if nothing is known.
std::string describe(const Origin& origin);

}  // namespace tapeflow
