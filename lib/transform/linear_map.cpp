#include "lib/transform/linear_map.hpp"

#include <algorithm>
#include <set>

#include "lib/dispatch/context.hpp"
#include "lib/graph/liveness.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "lib/trace/control/control.hpp"
#include "lib/trace/control/loop/loop_builder.hpp"
#include "lib/transform/batched_replay.hpp"
#include "lib/transform/unit_vectors.hpp"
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

// Columns are computed one by one only if there are at most this many, each with at least that many elements. Otherwise
// the cost of tracing and running their ops apart outweighs what they skip.
constexpr int64_t kMostSparseColumns = 32;
constexpr int64_t kLeastSparseRows = 512;
// A batch makes better use of products and of threads, so the columns must save this factor in elements.
constexpr double kLeastSavingOfSparseColumns = 2;

double elements_of(const Shape& shape) {
  double size = 1;
  for (const int64_t extent : shape) size *= extent == kUnknown ? kAssumedExtent : static_cast<double>(extent);
  return size;
}

/// Appends the shapes of all floating values that the functions of a loop or a branch compute. Any other node has none.
void add_shapes_inside(const Node& node, Shapes& shapes) {
  const Control* control = control_of(node.attrs);
  if (control == nullptr) return;
  for (const FunctionPointer& function : control->functions()) {
    const Liveness liveness(function->graph(), function->cut());
    for (const int index : needed_nodes(function->graph(), function->cut())) {
      const Node& inner = function->graph().node(index);
      if (inner.inputs.empty()) continue;  // A feed or a constant.
      for (int output = 0; output < std::ssize(inner.outputs); ++output) {
        const auto& [dtype, shape] = inner.outputs[output].spec;
        if (is_floating(dtype) && liveness.is_used({index, output})) shapes.push_back(shape);
      }
      add_shapes_inside(inner, shapes);
    }
  }
}

/// The shapes of the values that a map computes from its vector, and of all those inside its loops and branches.
Shapes shapes_from_vector(const GraphFunction& map) {
  Flags is_vector{true};
  is_vector.resize(map.num_inputs(), false);
  const Liveness liveness(map.graph(), map.cut());
  Shapes shapes;
  std::set<int> nodes;
  for (const Endpoint at : differentiable_from(map.graph(), map.cut(), is_vector)) {
    if (!liveness.is_used(at)) continue;
    shapes.push_back(map.graph().output(at).spec.shape);
    nodes.insert(at.node);
  }
  for (const int node : nodes) add_shapes_inside(map.graph().node(node), shapes);
  return shapes;
}

/// How many vectors to apply the map to at once. It is 1 if the map cannot be batched.
int64_t vectors_per_chunk(const GraphFunction& map) {
  double elements = 1;
  for (const Shape& shape : shapes_from_vector(map)) {
    if (shape.rank() > kHighestRankToBatch) return 1;
    elements += elements_of(shape);
  }
  return has_ordered_effects(map) ? 1 : std::max<int64_t>(static_cast<int64_t>(kElementsPerChunk / elements), 1);
}

/// The elements that a function's nodes compute, apart from those that a plan shares or broadcasts for free.
double work_of(const GraphFunction& function) {
  double elements = 0;
  for (const int index : needed_nodes(function.graph(), function.cut())) {
    const Node& node = function.graph().node(index);
    if (node.is_source() || node.op->has(Trait::aliases_input)) continue;
    for (const NodeOutput& output : node.outputs) elements += elements_of(output.spec.shape);
  }
  return elements;
}

/// Stacks what `body` gives for the positions 0, `stride`, 2 * `stride` and so on.
Tensors in_loop(const Tensor& count, int64_t stride, const std::function<Tensors(const Tensor&)>& body) {
  const auto iterate = [&](const Tensors& position) { return joined({position[0] + stride}, body(position[0])); };
  return run_loop({.caller = "jacobian", .count = count, .carries = {scalar(0, int64)}, .body = iterate}).stacks;
}

}  // namespace

LinearMap::LinearMap(const TensorFunction& map, Tensor size, DType dtype)
    : size_(std::move(size)),
      known_size_(known_extent(size_)),
      dtype_(dtype),
      map_(trace_body({{dtype, Shape{known_size_}}}, map)) {}

Tensors LinearMap::images() const {
  const int64_t most = vectors_per_chunk(*map_.function);
  const auto one_by_one = [&] { return in_loop(size_, 1, [&](const Tensor& position) { return image_at(position); }); };
  if (most == 1) return one_by_one();
  try {
    return in_batches(most);
  } catch (const Error&) {
    // A custom gradient may do what `vmap` refuses, such as select by its upstream. Any other error comes again.
    return one_by_one();
  }
}

Tensors LinearMap::in_batches(int64_t most) const {
  if (known_size_ == kUnknown) return in_chunks(floordiv(size_ + (most - 1), most), most);
  if (known_size_ <= most) return on_batch(range(size_), known_size_);

  const int64_t chunks = (known_size_ + most - 1) / most;
  return in_chunks(scalar(chunks, int64), (known_size_ + chunks - 1) / chunks);
}

Tensor LinearMap::columns() const {
  Tensors columns;
  for (const TraceResult& column : sparse_columns()) columns.push_back(column.function->call(column.captures)[0]);
  if (!columns.empty()) return stack(columns, -1);

  const Tensor by_column = images()[0];
  return with_axis_moved(by_column, 0, by_column.rank() - 1);
}

Tensor LinearMap::unit_vector(const Tensor& position) const {
  return with_known_shape(one_hot(position, size_, dtype_), Shape{known_size_});
}

Tensors LinearMap::image_at(const Tensor& position) const {
  return replay_with_selections(map_, unit_vector(position), position);
}

Tensors LinearMap::on_batch(const Tensor& positions, int64_t count) const {
  const auto for_one_position = [&](const Tensors& position) { return image_at(position[0]); };
  return map_over_batch(for_one_position, {{.tensor = positions, .is_batched = true}}, Batch(scalar(count, int64)));
}

Tensors LinearMap::in_chunks(const Tensor& chunks, int64_t count) const {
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

std::vector<TraceResult> LinearMap::sparse_columns() const {
  const GraphFunction& map = *map_.function;
  const Shape column = map.result_specs()[0].shape;
  const bool has_few_large_columns = known_size_ != kUnknown && known_size_ <= kMostSparseColumns &&
                                     column.is_fully_defined() && column.num_elements() >= kLeastSparseRows;
  if (!has_few_large_columns || map.has_effects()) return {};

  const double most_work = static_cast<double>(known_size_) * work_of(map) / kLeastSavingOfSparseColumns;
  double work = 0;
  std::vector<TraceResult> columns;
  for (int64_t position = 0; position < known_size_; ++position) {
    const Tensor vector = [&] {
      const IsolatedScope eagerly;
      return unit_vector(scalar(position, int64));
    }();
    columns.push_back(trace_body({}, [&](const Tensors&) { return replay_without_zeros(map_, vector); }));
    work += work_of(*columns.back().function);
    if (work > most_work) return {};
  }
  return columns;
}

}  // namespace tapeflow
