#include "lib/transform/linear_map.hpp"

#include <algorithm>

#include "lib/graph/liveness.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/trace/control/loop/loop_builder.hpp"
#include "lib/transform/batched_replay.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

// The values that a chunk computes have at most this many elements in all, unless one vector alone needs more. Few of
// them are alive at once.
constexpr double kElementsPerChunk = 1 << 23;
// An extent that is unknown counts as this.
constexpr double kAssumedExtent = 1024;
// A batch adds an axis, and its rules may need two more.
constexpr int kHighestRankToBatch = Shape::kMaxRank - 3;

/// How many vectors to apply the map to at once. It is 1 if the map cannot be batched.
int64_t vectors_per_chunk(const GraphFunction& map) {
  Flags is_vector{true};
  is_vector.resize(map.num_inputs(), false);
  const Liveness liveness(map.graph(), map.cut());
  double elements = 1;
  for (const Endpoint at : differentiable_from(map.graph(), map.cut(), is_vector)) {
    if (!liveness.is_used(at)) continue;
    const Shape& shape = map.graph().output(at).spec.shape;
    if (shape.rank() > kHighestRankToBatch) return 1;
    double size = 1;
    for (const int64_t extent : shape) size *= extent == kUnknown ? kAssumedExtent : static_cast<double>(extent);
    elements += size;
  }
  return has_ordered_effects(map) ? 1 : std::max<int64_t>(static_cast<int64_t>(kElementsPerChunk / elements), 1);
}

class BasisImages {
 public:
  BasisImages(const TensorFunction& map, Tensor size, DType dtype)
      : size_(std::move(size)), known_size_(size_.is_symbolic() ? kUnknown : size_.item<int64_t>()), dtype_(dtype) {
    map_ = trace_body({{dtype, Shape{known_size_}}}, map);
  }

  Tensors compute() const {
    const int64_t most = vectors_per_chunk(*map_.function);
    if (most == 1) return one_by_one();
    if (known_size_ == kUnknown) return in_chunks(floordiv(size_ + (most - 1), most), most);
    if (known_size_ <= most) return on_batch(range(size_), known_size_);

    const int64_t chunks = (known_size_ + most - 1) / most;
    return in_chunks(scalar(chunks, int64), (known_size_ + chunks - 1) / chunks);
  }

 private:
  Tensor unit_vectors(const Tensor& positions) const {
    return with_known_shape(one_hot(positions, size_, dtype_), joined({positions.shape(), Shape{known_size_}}));
  }

  Tensors on_batch(const Tensor& positions, int64_t count) const {
    BatchedList inputs{{.tensor = unit_vectors(positions), .is_batched = true}};
    for (const Tensor& capture : map_.captures) inputs.push_back({.tensor = capture});
    const Batch batch(scalar(count, int64));
    Tensors images;
    for (const Batched& image : replay_batched(*map_.function, inputs, batch)) images.push_back(batch.stacked(image));
    return images;
  }

  /// Stacks what `body` gives for the positions 0, `stride`, 2 * `stride` and so on.
  static Tensors in_loop(const Tensor& count, int64_t stride, const std::function<Tensors(const Tensor&)>& body) {
    const auto iterate = [&](const Tensors& position) { return joined({position[0] + stride}, body(position[0])); };
    return run_loop({.caller = "jacobian", .count = count, .carries = {scalar(0, int64)}, .body = iterate}).stacks;
  }

  Tensors one_by_one() const {
    return in_loop(size_, 1, [&](const Tensor& position) {
      return map_.function->call(joined({unit_vectors(position)}, map_.captures));
    });
  }

  Tensors in_chunks(const Tensor& chunks, int64_t count) const {
    // The last chunk is filled up with repeats of the last vector.
    Tensors images = in_loop(chunks, count, [&](const Tensor& first) {
      return on_batch(minimum(first + range(scalar(count, int64)), size_ - 1), count);
    });
    const bool is_exact = known_size_ != kUnknown && known_size_ % count == 0;
    for (Tensor& image : images) {
      const Shape shape = joined({Shape{known_size_}, sub_shape(image.shape(), 2)});
      const Tensor trailing_dims = dims_between(image, 2);
      image = reshape(image, dims_after(is_exact ? size_ : chunks * count, trailing_dims));
      if (!is_exact) image = slice(image, std::vector<int64_t>(shape.rank(), 0), dims_after(size_, trailing_dims));
      image = with_known_shape(image, shape);
    }
    return images;
  }

  Tensor size_;
  int64_t known_size_;  // Or Shape::kUnknown.
  DType dtype_;
  TraceResult map_;
};

}  // namespace

Tensors apply_to_basis(const TensorFunction& map, const Tensor& size, DType dtype) {
  return BasisImages(map, size, dtype).compute();
}

}  // namespace tapeflow
