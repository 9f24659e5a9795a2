// The windows that convolutions and pools slide over the spatial axes, which are all but the first two.
#pragma once

#include "lib/onnx/load/translation.hpp"
#include "tapeflow/convolution.hpp"

namespace tapeflow::onnx {

/// The windows along one axis.
struct WindowAxis {
  Extent input;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Extent before = 0;  ///< The padding.
  Extent after = 0;

  /// How many positions there are from a window's first tap to its last.
  int64_t span() const { return (taps - 1) * dilation + 1; }
  /// The number of windows.
  Extent output() const { return (before + input + after - span()) / stride + 1; }
  /// Where in the input each window starts. Positions in the padding are out of range.
  Tensor starts() const;
  /// Where each tap of each window lies, as [windows, taps].
  Tensor positions() const;
};

using WindowAxes = std::vector<WindowAxis>;

/// The attributes that place windows.
class Windows {
 public:
  /// Reads `strides`, `dilations` and `pads`. Only some ops have the other attributes.
  explicit Windows(Attributes& attributes);
  /// Also reads `kernel_shape` and `auto_pad`.
  static Windows with_kernel(Attributes& attributes);

  /// Empty if the attribute is left out.
  const Integers& kernel_shape() const { return kernel_shape_; }
  /// Whether `auto_pad` decides on the padding.
  bool pads_to_same_size() const { return auto_pad_.starts_with("SAME"); }
  /// Sets the padding of an axis. An odd position goes to the start, unless `auto_pad` is SAME_UPPER.
  void share_padding(WindowAxis& axis, const Extent& total) const;

  /// The windows as the attributes give them, over the given spatial extents. `auto_pad` is not applied.
  WindowAxes declared(const Extents& extents, const Integers& taps) const;
  /// The windows over the spatial axes of `x`.
  WindowAxes over(const Value& x, const Integers& taps) const;

 private:
  Integers strides_;
  Integers dilations_;
  Integers pads_;
  Integers kernel_shape_;
  std::string auto_pad_ = "NOTSET";
};

/// A list of sizes, each at least `least`. They are small enough that the product of two cannot overflow.
Integers read_sizes(Attributes& attributes, const std::string& name, int64_t least);
/// The same for a single size, which is required if it has no default.
int64_t read_size(Attributes& attributes, const std::string& name, std::optional<int64_t> otherwise, int64_t least = 1);

/// Throws unless an attribute is left out or has this many numbers.
void require_length(std::string_view name, const Integers& list, size_t length);

/// Throws unless `x` has a spatial axis.
Extents spatial_extents(const Value& x);

/// The extents of the filters' spatial axes. Throws if the filters are empty.
Integers taps_of(const Value& filters);

/// The result of a convolution, from channels-last images and a bias that may be left out.
Value with_bias(const Tensor& images, const Value& bias);

/// Throws if a window is known not to fit into the padded input.
void require_room(const WindowAxes& axes);

/// Whether the padding does not depend on extents that a trace lacks.
bool has_known_padding(const WindowAxes& axes);
/// The known padding of one or two axes. A single axis is the width of images that have one row.
Padding padding_of(const WindowAxes& axes);
/// Likewise for another of their members, such as `&WindowAxis::stride`.
Size2D size_of(const WindowAxes& axes, int64_t WindowAxis::*member);

/// Puts the padding around channels-last images, as zeros, and takes it out of `axes`.
Tensor pad_with_zeros(const Tensor& images, WindowAxes& axes);

/// Like `gather`, but a position that is out of range gives zeros.
Tensor gather_or_zeros(const Tensor& x, const Tensor& positions, int64_t axis);

/// 0, 1, 2, ... as int64, in a vector whose length a trace knows if it knows `count`.
Tensor positions_up_to(const Extent& count);

/// A vector as a tensor that broadcasts along `axis` of a tensor of the given rank.
Tensor along_axis(const Tensor& vector, int64_t axis, int rank);

}  // namespace tapeflow::onnx
