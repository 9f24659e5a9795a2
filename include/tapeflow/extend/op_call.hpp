// The arguments that an op's shape rule, kernel, gradient rules, decomposition and batching rule get.
//
// Inputs and outputs are numbered from 0, and each tensor of a list counts as one. See docs/guide/custom_ops.md for
// examples.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <new>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/extend/attr.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

class OpDef;

/// A parameter type that views a braced list, a vector or a span. It is valid only for the duration of a call.
template <class T>
class ListOf : public std::span<const T> {
 public:
  /// Makes an empty list, or a view of the items.
  ListOf() = default;
  ListOf(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}
  template <class Range>
    requires std::convertible_to<const Range&, std::span<const T>>
  ListOf(const Range& items) : std::span<const T>(items) {}
};

/// One input of `execute`. An elementwise op may reuse the storage of a temporary, which becomes an empty handle.
class Input {
 public:
  /// Refers to the tensor, for the duration of a call.
  Input(const Tensor& tensor) : tensor_(&tensor) {}
  Input(Tensor&& tensor) : tensor_(&tensor), temporary_(true) {}

  /// The tensor.
  const Tensor& operator*() const { return *tensor_; }
  /// Whether the caller passed an rvalue, and so has no more use for the tensor.
  bool is_temporary() const { return temporary_; }

 private:
  const Tensor* tensor_;
  bool temporary_ = false;
};

/// The attributes of one use of an op.
class OpAttributes {
 public:
  /// Views the attributes, which must outlive it.
  OpAttributes(const OpDef& op, ListOf<Attr> attrs) : op_(&op), attrs_(attrs) {}

  /// The op.
  const OpDef& op() const { return *op_; }
  /// The attributes that the caller gave, in the order of their declaration.
  ListOf<Attr> attrs() const { return attrs_; }
  /// One attribute by name, as in `attr<bool>("transpose_a")`.
  template <class T>
  T attr(std::string_view name) const {
    return find(name).get<T>();
  }

 private:
  const Attr& find(std::string_view name) const;

  const OpDef* op_;
  ListOf<Attr> attrs_;
};

/// The dtype and shape of a tensor.
struct TensorSpec {
  DType dtype = float32;  ///< The type of the elements.
  Shape shape = {};       ///< The shape. In a graph it may have unknown sizes.
  /// Whether the dtypes and the shapes are equal.
  friend bool operator==(const TensorSpec&, const TensorSpec&) = default;
};

/// One use of an op, as its shape rule and kernel see it. If the shape rule or the kernel throws an Error, the op's
/// name is put before the message.
class OpCall : public OpAttributes {
 public:
  /// Views the inputs and attributes. `execute` makes one for each call.
  OpCall(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs) : OpAttributes(op, attrs), inputs_(inputs) {}

  /// How many inputs there are.
  int num_inputs() const { return static_cast<int>(inputs_.size()); }
  /// An input's dtype.
  DType dtype(int input) const;
  /// An input's shape. A shape rule may meet unknown sizes, which are -1. A kernel never does.
  const Shape& shape(int input) const;

  /// An input's values, or null if they are unknown until a graph runs. A shape rule then returns unknown sizes. The
  /// function that prepares the kernel may rely on the values that the shape rule asked for, and on no others.
  const Tensor* value(int input) const;
  /// The values of an integer input in row-major order, or nothing if they are unknown.
  std::optional<std::vector<int64_t>> ints(int input) const;
  /// Whether `value` or `ints` was asked for this input's values, and they were unknown.
  bool missed_value(int input) const { return (missed_values_ & bit_of(input)) != 0; }

  /// How many outputs there are. A shape rule cannot ask for this.
  int num_outputs() const { return static_cast<int>(outputs_.size()); }
  /// An output's shape. A shape rule cannot ask for this.
  const Shape& output_shape(int output = 0) const { return outputs_[output].shape; }
  /// An output's dtype. A shape rule cannot ask for this.
  DType output_dtype(int output = 0) const { return outputs_[output].dtype; }

 private:
  friend struct CheckedCall;

  // The inputs of a long list share the last bit.
  static uint32_t bit_of(int input) { return 1U << (input < kLastBit ? input : kLastBit); }
  static constexpr int kLastBit = 31;

  ListOf<Input> inputs_;
  std::span<const TensorSpec> outputs_;
  mutable uint32_t missed_values_ = 0;  // A bit for each input.
};

/// One use of an op, as its decomposition sees it: the call, which the shape rule has accepted, and its input tensors.
class FusedCall : public OpCall {
 public:
  /// Views the inputs. `OpDef::decompose` makes one for each call.
  FusedCall(const OpCall& checked, ListOf<Tensor> inputs) : OpCall(checked), tensors_(inputs) {}

  /// An input, concrete or symbolic. Its sizes may be unknown.
  const Tensor& input(int input) const { return tensors_[input]; }

 private:
  ListOf<Tensor> tensors_;
};

/// The memory that a kernel works on: contiguous and row-major. Outputs start uninitialised and overlap no input.
class Buffers {
 public:
  /// Views two arrays of pointers. Make one yourself to test a kernel on its own.
  Buffers(const void* const* inputs, void* const* outputs) : inputs_(inputs), outputs_(outputs) {}

  /// An input's elements.
  template <class T>
  const T* in(int input) const {
    return static_cast<const T*>(inputs_[input]);
  }
  /// An output's elements.
  template <class T>
  T* out(int output = 0) const {
    return static_cast<T*>(outputs_[output]);
  }

 private:
  const void* const* inputs_;
  void* const* outputs_;
};

/// A kernel prepared for fixed shapes: any callable that takes Buffers. It must capture by value, because a traced
/// function prepares it once and runs it many times, from several threads at once.
class Kernel {
 public:
  /// Stores `body`. That allocates nothing if it is small and trivially copyable.
  template <std::invocable<Buffers> Body>
    requires(!std::same_as<Body, Kernel>)
  Kernel(Body body) {
    constexpr bool kIsSmall = sizeof(Body) <= kInlineBytes;
    constexpr bool kIsAligned = alignof(Body) <= kInlineAlignment;
    if constexpr (kIsSmall && kIsAligned && std::is_trivially_copyable_v<Body>) {
      new (inline_body_) Body(body);
      run_ = [](const Kernel& self, Buffers buffers) { (*reinterpret_cast<const Body*>(self.inline_body_))(buffers); };
    } else {
      heap_body_ = std::make_shared<Body>(std::move(body));
      run_ = [](const Kernel& self, Buffers buffers) { (*static_cast<const Body*>(self.heap_body_.get()))(buffers); };
    }
  }

  /// Runs the kernel.
  void operator()(Buffers buffers) const { run_(*this, buffers); }

 private:
  static constexpr size_t kInlineBytes = 360;
  static constexpr size_t kInlineAlignment = 8;

  void (*run_)(const Kernel&, Buffers);
  std::shared_ptr<const void> heap_body_;
  alignas(kInlineAlignment) std::byte inline_body_[kInlineBytes];
};

/// One recorded use of an op, as its gradient rule sees it. Rules are written with ops, so they have gradients too.
class Backward : public OpAttributes {
 public:
  /// Only the library derives from Backward. It makes one for each call of a rule.
  using OpAttributes::OpAttributes;

  /// How many inputs the call has.
  virtual int num_inputs() const = 0;
  /// How many outputs the call has.
  virtual int num_outputs() const = 0;

  /// The upstream gradient of an output, as a dense tensor. It is zeros if no gradient reached that output.
  virtual const Tensor& upstream(int output = 0) const = 0;
  /// Returns the upstream gradient of the first output, for a rule that uses it only once. An elementwise op may then
  /// reuse its storage.
  virtual Tensor take_upstream() const = 0;
  /// Whether any gradient reached an output.
  virtual bool has_upstream(int output) const = 0;

  /// An input of the forward pass. A floating-point one is kept only if the rule's Reads include it.
  virtual const Tensor& input(int input) const = 0;
  /// An output of the forward pass. A floating-point one is kept only if the rule's Reads include `kOutputs`.
  virtual const Tensor& output(int output = 0) const = 0;
  /// An input's dtype, which is always kept.
  virtual DType input_dtype(int input) const = 0;
  /// An input's shape, which is always kept. It may have unknown sizes.
  virtual const Shape& input_shape(int input) const = 0;
  /// An input's shape as an int64 tensor. A graph computes it at run time if some sizes are unknown.
  virtual Tensor input_dims(int input) const = 0;
  /// The values of an integer input that the rule cannot do without, such as an axis. Throws if a graph cannot
  /// know them while it is built.
  virtual std::vector<int64_t> ints(int input) const = 0;

  /// For a rule from `OpDef::gradients`: whether an input's gradient is wanted.
  virtual bool needs(int input) const = 0;
  /// For a rule from `OpDef::gradients`: sets an input's gradient.
  virtual void set(int input, Gradient gradient) = 0;

 protected:
  ~Backward() = default;
};

/// One use of an op under `vmap`, as its batching rule sees it. The attributes, and any inputs that hold axes or
/// shapes, describe the call for one example. Inputs whose values the shape rule asks for are never batched here.
class BatchedCall : public OpAttributes {
 public:
  /// Only the library derives from BatchedCall. It makes one for each call of a rule.
  using OpAttributes::OpAttributes;

  /// How many inputs the call has.
  virtual int num_inputs() const = 0;
  /// Whether an input has a value for each example. Otherwise all examples share one value.
  virtual bool is_batched(int input) const = 0;
  /// An input as it is. If it is batched, the batch is its first axis.
  virtual const Tensor& input(int input) const = 0;
  /// An input with the batch as its first axis. One that the examples share is repeated for each.
  virtual Tensor batched_input(int input) const = 0;

  /// The shape that an input has for one example. It may have unknown sizes.
  virtual Shape example_shape(int input) const = 0;
  /// The shape that an output has for one example. It may have unknown sizes.
  virtual Shape example_output_shape(int output = 0) const = 0;
  /// The number of examples, which may be 0, as an int64 scalar. It is concrete unless a graph does not know it.
  virtual const Tensor& batch_size() const = 0;

  /// Returns the outputs from running the op once for each example. Use it for the cases that the rule does not cover.
  virtual Tensors in_loop() const = 0;
  /// Returns the outputs from batching the ops of the op's decomposition. Use it for the cases that the rule does not
  /// cover.
  virtual Tensors decomposed() const = 0;

 protected:
  ~BatchedCall() = default;
};

}  // namespace tapeflow
#pragma GCC visibility pop
