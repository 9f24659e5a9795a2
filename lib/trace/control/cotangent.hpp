// A gradient in the form in which it enters or leaves a loop, a branch or a function: plain tensors, with bool tensors
// in place of the masks that the sweep keeps beside it (tape/mask.hpp).
//
// The flags make the gradient equal to that of eager code. Without them, a variable that no iteration used would get
// zeros rather than no gradient, and a zero from a `where` would be multiplied by an infinite derivative and become
// NaN.
#pragma once

#include <array>

#include "tape/rule_call.hpp"

namespace tapeflow {

/// The bool tensors that say where a gradient may differ from zero. Each is true only where the one before it is.
enum CotangentFlag {
  kConnected,  // A scalar: whether a path leads to the target in this run.
  kLive,       // A scalar: whether a `where` with a scalar condition chose such a path.
  kElements,   // Of the gradient's shape: the elements that a `where` chose.
  kNumFlags,
};

/// Which tensors a Cotangent has. A traced function takes or gives the same ones in every run.
struct CotangentForm {
  bool exists = false;
  bool is_sparse = false;
  std::array<bool, kNumFlags> has_flag = {};

  bool operator==(const CotangentForm&) const = default;
};

/// The form that can hold a gradient of either form.
CotangentForm either(const CotangentForm& a, const CotangentForm& b);

struct Cotangent {
  Tensor values = {};   // An empty handle if it is never connected. It holds zeros wherever a flag is false.
  Tensor indices = {};  // The position of each row, if it is sparse.
  std::array<Tensor, kNumFlags> flags = {};  // An empty handle means the same as the flag before it.

  bool exists() const { return values.defined(); }
  CotangentForm form() const;
  /// The last of the scalar flags that it has, or an empty handle.
  const Tensor& finest_scalar_flag() const { return flags[kLive].defined() ? flags[kLive] : flags[kConnected]; }

  /// Appends its tensors to a list. `take` reads them back, and advances `next`.
  void append_to(Tensors& tensors) const;
  static Cotangent take(const Tensor*& next, const CotangentForm& form);

  /// Conversions from and to the types that the sweep uses.
  static Cotangent from(const Gradient& gradient, const Support& support);
  Support support() const;
};

using Cotangents = std::vector<Cotangent>;

/// The flags that `form` asks for. Those that the gradient lacks are filled in. `like` is the tensor whose gradient it
/// is, and gives the shape of kElements.
std::array<Tensor, kNumFlags> flags_in_form(const Cotangent& gradient, const CotangentForm& form, const Tensor& like);

/// The same gradient of `like` as a dense one in a wider form.
Cotangent in_dense_form(const Cotangent& gradient, const CotangentForm& form, const Tensor& like);

/// The upstream gradient of one of the op's outputs.
Cotangent upstream_of(const RuleCall& call, int output);
/// Sets the gradient of one of the op's inputs.
void set_gradient(RuleCall& call, int input, const Cotangent& gradient);

}  // namespace tapeflow
