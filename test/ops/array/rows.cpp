// Rows for the ops of lib/ops/array/: constants, shapes, and the ops that move elements.
#include "test/ops/table/rows.hpp"

namespace {

// An int32 matrix of two columns.
tf::Tensor pairs(std::initializer_list<int> numbers) { return tf::constant(std::vector<int>(numbers), {-1, 2}); }

const RowFamily kConstantsAndShapes([] {
  return std::vector<Row>{
      {"Const", {}, {{"value", values({2})}, {"dtype", tf::float64}}},
      {"Fill", {ints({2, 3}), values({})}},
      {"ZerosLike", {values({2, 3})}},
      {"OnesLike", {values({2, 3})}},
      {"Shape", {values({2, 3})}},
      {"Size", {values({2, 3})}},
      {"Rank", {values({2, 3})}},
      {"Reshape", {values({2, 3}), ints({3, -1})}},
      {"ExpandDims", {values({2, 3}), integer(-2)}},
      {"EnsureShape", {values({2, 3})}, {{"shape", tf::Shape{-1, 3}}}},
      {"BroadcastTo", {values({2, 1}), ints({2, 2, 3})}},
      {"SumToShape", {values({2, 2, 3}), ints({2, 1})}},
      {"Fill", {ints({}), values({})}},
      {"Reshape", {values({1, 1}), ints({})}},
      {"Reshape", {values({}), tf::constant({-1}, tf::int64)}},
      {"ExpandDims", {values({}), ints({0})}},
      {"BroadcastTo", {values({}), tf::constant({3}, tf::int64)}},
      {"SumToShape", {values({2, 3}), ints({})}},
      {"SumToShape", {values({2, 3}), ints({1, 3})}},
  };
});

const RowFamily kMovements([] {
  const tf::Attrs masks = {{"ellipsis_mask", 2}, {"new_axis_mask", 4}, {"shrink_axis_mask", 1}, {"end_mask", 8}};
  const tf::Attrs ignore = {{"bad_indices_policy", "IGNORE"}};
  const tf::Tensor begin = ints({-1, 0, 0, 2});
  const tf::Tensor end = ints({0, 0, 0, 0});
  const tf::Tensor strides = ints({1, 1, 1, -2});
  return std::vector<Row>{
      {"Range", {integer(7), integer(0), integer(-3)}},
      {"RepeatedRange", {tf::constant(3, tf::int64), tf::constant({2, 0, 1}, tf::int64)}},
      {"OneHot", {ints({2, 0, 5}), integer(3), values({}), values({})}, {{"axis", 0}}},
      {"Squeeze", {values({1, 3, 1})}, {{"squeeze_dims", {-1}}}},
      {"Transpose", {values({2, 3, 2}), ints({1, -1, 0})}},
      {"ReverseV2", {values({2, 3}), ints({-1})}},
      {"Roll", {values({2, 3}), ints({-4, 1, 2}), ints({1, 0, -1})}},
      {"Roll", {values({3, 2}), integer(1), integer(0)}},
      {"BatchRoll", {values({2, 3, 2}), pairs({1, 0, -1, 3}), ints({0, -1})}},
      {"Tile", {values({2, 1, 2}), ints({2, 3, 1})}},
      {"Tile", {values({2}), ints({0})}},
      {"Pad", {values({2, 2}), pairs({1, 0, 2, 1})}},
      {"PadV2", {values({2, 2}), pairs({0, 1, 1, 1}), values({})}},
      {"Pad", {values({2, 2}), pairs({0, 0, 2, 1})}},
      {"PadV2", {values({2, 3}), pairs({1, 1, 0, 0}), values({})}},
      {"ConcatV2", {values({2, 1}), values({2, 0}), values({2, 3}), integer(-1)}},
      {"Pack", {values({2, 2}), values({2, 2})}, {{"axis", 1}}},
      {"Unpack", {values({2, 3})}, {{"num", 3}, {"axis", -1}}},
      {"Split", {integer(1), values({2, 4})}, {{"num_split", 2}}},
      {"SplitV", {values({4, 2}), ints({1, -1, 0}), integer(0)}, {{"num_split", 3}}},
      {"Slice", {values({3, 3}), ints({1, 1}), ints({-1, 1})}},
      {"Slice", {values({2, 3}), ints({0, 1}), ints({2, 2})}},
      {"StridedSlice", {values({2, 2, 3}), begin, end, strides}, masks},
      {"StridedSliceGrad", {ints({2, 2, 3}), begin, end, strides, values({2, 1, 2})}, masks},
      {"GatherV2", {values({3, 2}), pairs({2, 0, 2, 2}), integer(0)}},
      {"GatherV2", {values({3, 2}), integer(1), integer(0)}},
      {"GatherV2", {values({2, 2, 3}), pairs({2, 0, 1, 1}), integer(-1)}, {{"batch_dims", 1}}},
      {"GatherGrad", {values({2, 3}), ints({1, 1, 0}), integer(1), tf::constant({2, 3}, tf::int64)}},
      {"GatherNd", {values({2, 3, 2}), pairs({1, 2, 0, 0, 1, 2})}},
      {"GatherNd", {values({2, 3}), pairs({1, 3, 0, 1})}, ignore},
      {"ScatterNd", {pairs({1, 2, 0, 0, 1, 2}), values({3, 2}), ints({2, 3, 2})}},
      {"TensorScatterAdd", {values({2, 3}), pairs({1, 2, 0, 0, 1, 2}), values({3})}},
      {"TensorScatterUpdate", {values({2, 3}), pairs({1, 2, 0, 0, 1, 2}), values({3})}},
      {"TensorScatterUpdate", {values({2, 3}), pairs({-1, 2, 0, 0}), values({2})}, ignore},
      {"UnsortedSegmentSum", {values({4, 2}), ints({2, -1, 0, 2}), integer(3)}},
      {"Where", {pairs({0, 3, 1, 0})}},
      {"Unique", {ints({4, 1, 4, 0})}},
  };
});

// The cases in which an op's axes lie differently in a batch.
const RowFamily kAxesAndRanks([] {
  const tf::Attrs masks = {{"begin_mask", 4}, {"ellipsis_mask", 1}, {"new_axis_mask", 2}};
  const tf::Tensor no_ints = ints({});
  const tf::Tensor triples = tf::constant({{2, 0, 1}, {1, 1, 0}}, tf::int64);
  return std::vector<Row>{
      {"OneHot", {integer(1), integer(3), values({}), values({})}},
      {"OneHot", {pairs({2, 0, -1, 1}), integer(3), values({}), values({})}, {{"axis", -2}}},
      {"Squeeze", {values({1, 3, 1})}, {{"squeeze_dims", {0, 2}}}},
      {"Transpose", {values({}), no_ints}},
      {"ReverseV2", {values({2, 3}), tf::constant({1, 0}, tf::int64)}},
      {"Tile", {values({}), no_ints}},
      {"PadV2", {values({}), tf::zeros({0, 2}, tf::int64), values({})}},
      {"ConcatV2", {values({1, 2}), values({2, 2}), integer(0)}},
      {"Pack", {values({}), values({})}},
      {"Pack", {values({3}), values({3})}, {{"axis", -2}}},
      {"Unpack", {values({2, 3})}, {{"num", 2}}},
      {"Split", {integer(-2), values({2, 3})}, {{"num_split", 2}}},
      {"SplitV", {values({2, 3}), ints({2, 1}), integer(-1)}, {{"num_split", 2}}},
      {"Slice", {values({}), no_ints, no_ints}},
      {"StridedSlice", {values({2, 3}), ints({0, 0, 0}), ints({0, 0, 2}), ints({1, 1, 1})}, masks},
      {"StridedSlice", {values({3, 2}), ints({1}), ints({2}), ints({1})}, {{"shrink_axis_mask", 1}}},
      {"StridedSlice", {values({}), ints({0}), ints({0}), ints({1})}, {{"new_axis_mask", 1}}},
      {"GatherV2", {values({2, 3, 2}), pairs({2, 0, 1, 1}), integer(-2)}},
      {"GatherV2", {values({2, 3}), ints({2, 0}), integer(1)}, {{"batch_dims", 1}}},
      {"GatherV2", {values({2, 3, 2}), triples, integer(1)}, {{"batch_dims", -1}}},
      {"GatherGrad", {values({2, 3}), triples, integer(-1), tf::constant({2, 4}, tf::int64)}, {{"batch_dims", 1}}},
      {"GatherNd", {values({2, 3}), ints({1})}},
      {"GatherNd", {values({3}), tf::zeros({2, 0}, tf::int32)}},
      {"ScatterNd", {pairs({1, 3, 0, 1}), values({2}), ints({2, 3})}, {{"bad_indices_policy", "IGNORE"}}},
      {"TensorScatterAdd", {values({2, 3}), tf::constant({1}, tf::int64), values({3})}},
      {"UnsortedSegmentSum", {values({2, 2, 3}), pairs({1, -1, 0, 1}), ints({2})}},
      {"UnsortedSegmentSum", {values({2}), integer(1), integer(3)}},
  };
});

}  // namespace
