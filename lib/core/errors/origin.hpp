// Where in the user's program an op or an error comes from.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "lib/core/errors/call_stack.hpp"

namespace tapeflow {

struct Origin : std::enable_shared_from_this<Origin> {
  CallStack calls;
  CallStack forward_calls;  // In a backward pass, the calls of the op that is differentiated.
  std::string layer;
  std::string node;
};

using OriginPointer = std::shared_ptr<const Origin>;

/// A layer that is being applied.
class ActiveLayer {
 public:
  /// As in "encoder/2 of Net", or "" if it is not known to be part of a model.
  virtual std::string path() const = 0;

 protected:
  ~ActiveLayer() = default;
};

/// Says what this thread's ops stand for, where the call stack cannot. Scopes nest as their calls do.
class OriginScope {
 public:
  static OriginScope in_layer(const ActiveLayer& layer) { return {Kind::layer, &layer}; }
  /// Running or copying a graph's node, whose origin may be null.
  static OriginScope in_node(const Origin* node) { return {Kind::node, node}; }
  /// Running the gradient rule of an op.
  static OriginScope in_gradient_of(const Origin* forward) { return {Kind::gradient, forward}; }
  /// Tracing, in the function with that frame address. A trace serves later callers too, so its nodes do not keep what
  /// lies outside this scope.
  static OriginScope in_trace(const void* frame) { return {Kind::trace, frame}; }

  OriginScope(const OriginScope&) = delete;
  ~OriginScope() { innermost_ = outer_; }

  /// Moves a scope from `in_node` on to another node.
  void set_node(const Origin* node) { subject_ = node; }

  /// The node that is being run, or null if there is none or another scope has opened since.
  static const Origin* running_node() {
    const bool in_node = innermost_ != nullptr && innermost_->kind_ == Kind::node;
    return in_node ? static_cast<const Origin*>(innermost_->subject_) : nullptr;
  }
  /// Of the layers that are being applied. Null if there is none.
  static const ActiveLayer* innermost_layer();
  static const ActiveLayer* outermost_layer();

 private:
  friend Origin origin_of_error();
  friend Origin origin_of_op();

  enum class Kind { layer, node, gradient, trace };

  OriginScope(Kind kind, const void* subject)
      : kind_(kind), subject_(subject), outer_(std::exchange(innermost_, this)) {}

  /// Fills in what the scopes inside this one left open.
  void add_to(Origin& origin) const;

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local const OriginScope* innermost_ = nullptr;

  Kind kind_;
  const void* subject_;
  const OriginScope* outer_;
};

/// For an error that is thrown now.
Origin origin_of_error();

/// For an op that is made now, and may fail when it runs or is differentiated.
Origin origin_of_op();

/// As in "in the layer encoder/2 of Net, at model.cpp:5, called from train.cpp:20". It is "" if nothing is known.
std::string describe(const Origin& origin);

}  // namespace tapeflow
