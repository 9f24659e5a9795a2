#include "kernels/nn/attention.hpp"

#include <hwy/base.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/movement/strided_axes.hpp"
#include "kernels/nn/softmax_loops.hpp"
#include "kernels/product/gemm.hpp"
#include "kernels/product/tile.hpp"
#include "kernels/reduce/fold.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

// The score of a key that a query does not see.
template <class T>
constexpr T kHidden = -std::numeric_limits<T>::infinity();

// Large blocks of queries read the keys less often. Small blocks skip more of the keys that the causal mask hides, and
// their scores stay in cache even with many keys.
int64_t queries_per_block(const Attention& shape) {
  constexpr int64_t kManyKeys = 1024;
  constexpr int64_t kSmallestBlock = ScoreBlock::kStrideMultiple;
  constexpr int64_t kSmallBlock = 2 * kSmallestBlock;
  constexpr int64_t kLargeBlock = 4 * kSmallestBlock;
  if (shape.queries <= kSmallestBlock) return kSmallestBlock;
  return shape.causal || shape.keys > kManyKeys ? kSmallBlock : kLargeBlock;
}

// In the unit of work of kernels/runtime/parallel.hpp.
int64_t cost_per_query(const Attention& shape) {
  constexpr int64_t kSoftmaxCostPerKey = 4;
  constexpr int64_t kMultiplyAddsPerUnit = 8;
  return shape.keys * (kSoftmaxCostPerKey + (shape.depth + shape.value_depth) / kMultiplyAddsPerUnit);
}

// Where one query's row of the mask starts.
int64_t mask_row_offset(const MaskLayout& mask, int64_t batch, int64_t query) {
  StridedAxes<1, MaskLayout::kMaxBatchRank> batch_axes;
  for (int axis = mask.batch_rank - 1; axis >= 0; --axis) {
    batch_axes.add_outer({.size = mask.batch_dims[axis], .strides = {mask.batch_strides[axis]}});
  }
  const auto [batch_offset] = batch_axes.offsets_at(batch);
  return batch_offset + query * mask.query_stride;
}

// Up to `width` consecutive queries of one batch, with the keys that causality lets any of them see. Their scores and
// weights are matrices with a row for each key and a column for each query, as ScoreBlock describes.
template <class T>
class QueryBlock {
 public:
  QueryBlock(const Attention& shape, int64_t width, int64_t batch, int64_t first_query)
      : shape_(shape), batch_(batch), first_query_(first_query) {
    const int64_t queries = std::min(width, shape.queries - first_query);
    scores_ = {.keys = shape.keys, .queries = queries, .stride = width, .diagonal = shape.keys};
    if (shape.causal) {
      scores_.diagonal = shape.query_offset + first_query;
      scores_.keys = std::min(shape.keys, scores_.diagonal + queries);
    }
  }

  int64_t queries() const { return scores_.queries; }
  // The number of the block's first query, counted through all batches.
  int64_t first_query_row() const { return batch_ * shape_.queries + first_query_; }

  void compute_weights(const AttentionInputs<T>& in, T* weights) const {
    dot_products(in.key, in.query, shape_.depth, weights);
    if (in.bias != nullptr) {
      const T* bias = in.bias + mask_row_offset(shape_.bias, batch_, first_query_);
      scale_and_add_bias(static_cast<T>(shape_.scale), bias, shape_.bias, weights);
    }
    if (in.mask != nullptr) apply_mask(in.mask, weights);
    const T remaining_scale = in.bias != nullptr ? 1 : static_cast<T>(shape_.scale);
    softmax_loops<T>().attention_weights(scores_, remaining_scale, weights);
  }

  // Applies dropout, if there is any, to the weights or to their gradients.
  void drop(const AttentionInputs<T>& in, T* weights) const {
    if (in.keep == nullptr) return;
    for_each_pair(shape_.keep, [&](int64_t score, int64_t keep) { weights[score] *= static_cast<T>(in.keep[keep]); });
  }

  void compute_score_gradients(const AttentionInputs<T>& in, const T* upstream, const T* weights, T* gradients) const {
    dot_products(in.value, upstream, shape_.value_depth, gradients);
    drop(in, gradients);
    softmax_loops<T>().attention_weights_backward(scores_, static_cast<T>(shape_.scale), weights, gradients);
  }

  // Writes the block's part of AttentionGradients::scores. `gradients` are those of the scores before scaling.
  void store_score_gradients(const T* gradients, T* all_scores) const {
    const auto unscale = static_cast<T>(1 / shape_.scale);
    T* const of_batch = all_scores + batch_ * shape_.queries * shape_.keys;
    for_each_pair({.query_stride = shape_.keys, .key_stride = 1},
                  [&](int64_t score, int64_t stored) { of_batch[stored] = gradients[score] * unscale; });
  }

  // In the next three functions, `per_key` and `per_query` are whole tensors with a row of `depth` values for each key
  // or query, and `factors` is shaped like the scores.

  // Sets each query's row to the sum of the keys' rows, weighted by `factors`.
  void sum_over_keys(const T* factors, const T* per_key, int64_t depth, T* per_query) const {
    const Gemm product = {.m = scores_.queries,
                          .n = depth,
                          .k = scores_.keys,
                          .transpose_a = true,
                          .transpose_b = false,
                          .a_stride = scores_.stride,
                          .b_stride = depth,
                          .c_stride = depth};
    gemm(product, factors, per_key + first_key_row() * depth, per_query + first_query_row() * depth);
  }

  // Adds to each key's row the sum of the queries' rows, weighted by `factors`.
  void add_over_queries(const T* factors, const T* per_query, int64_t depth, T* per_key) const {
    const Gemm product = {.m = scores_.keys,
                          .n = depth,
                          .k = scores_.queries,
                          .transpose_a = false,
                          .transpose_b = false,
                          .a_stride = scores_.stride,
                          .b_stride = depth,
                          .c_stride = depth};
    T* sums = per_key + first_key_row() * depth;
    gemm(product, factors, per_query + first_query_row() * depth, sums, {.addend = sums, .addend_stride = depth});
  }

 private:
  // Writes the dot product of each key's row with each query's, and zeros in the columns of padding.
  void dot_products(const T* per_key, const T* per_query, int64_t depth, T* out) const {
    if (scores_.queries < scores_.stride) std::fill_n(out, scores_.keys * scores_.stride, T{0});
    const Gemm product = {.m = scores_.keys,
                          .n = scores_.queries,
                          .k = depth,
                          .transpose_a = false,
                          .transpose_b = true,
                          .a_stride = depth,
                          .b_stride = depth,
                          .c_stride = scores_.stride};
    gemm(product, per_key + first_key_row() * depth, per_query + first_query_row() * depth, out);
  }

  // Calls `visit` with the position of each score in the block, and that of its element in a tensor of the layout.
  // One is the transpose of the other, so the keys are taken about a cache line at a time.
  template <class Visit>
  void for_each_pair(const MaskLayout& layout, const Visit& visit) const {
    constexpr int64_t kKeysAtOnce = 16;
    const int64_t first_row = mask_row_offset(layout, batch_, first_query_);
    for (int64_t first_key = 0; first_key < scores_.keys; first_key += kKeysAtOnce) {
      const int64_t end_key = std::min(first_key + kKeysAtOnce, scores_.keys);
      for (int64_t query = 0; query < scores_.queries; ++query) {
        const int64_t row = first_row + query * layout.query_stride;
        for (int64_t key = first_key; key < end_key; ++key) {
          visit(key * scores_.stride + query, row + key * layout.key_stride);
        }
      }
    }
  }

  // `bias` starts at the block's first query, and only the two last strides of its layout are used.
  void scale_and_add_bias(T scale, const T* bias, const MaskLayout& layout, T* scores) const {
    const SoftmaxLoops<T>& loops = softmax_loops<T>();
    if (layout.query_stride == 0) return loops.add_bias_of_keys(scores_, scale, bias, layout.key_stride, scores);

    // The bias has a row for each query, and the scores a column.
    const TileKernels<T>& tile = tile_kernels<T>();
    const int64_t keys = layout.key_stride == 0 ? 1 : scores_.keys;
    const int64_t width = tile.padded(scores_.queries);
    const Scratch<T> transposed(keys * width);
    tile.pack_transposed(bias, layout.query_stride, keys, scores_.queries, transposed.data());
    loops.add_bias_of_pairs(scores_, scale, transposed.data(), layout.key_stride * width, scores);
  }

  // Sets the hidden scores to minus infinity, by adding the mask as a bias.
  void apply_mask(const bool* mask, T* scores) const {
    const MaskLayout& layout = shape_.mask;
    const int64_t queries = layout.query_stride == 0 ? 1 : scores_.queries;
    const int64_t keys = layout.key_stride == 0 ? 1 : scores_.keys;
    const Scratch<T> bias(queries * keys);
    // GCC vectorises loads of bytes, but not of bools.
    const auto* visible = reinterpret_cast<const uint8_t*>(mask + mask_row_offset(layout, batch_, first_query_));
    for (int64_t query = 0; query < queries; ++query) {
      T* const row = bias.data() + query * keys;
#pragma omp simd
      for (int64_t key = 0; key < keys; ++key) row[key] = visible[key] != 0 ? T{0} : kHidden<T>;
      visible += layout.query_stride;
    }
    scale_and_add_bias(1, bias.data(), {.query_stride = queries == 1 ? 0 : keys, .key_stride = layout.key_stride},
                       scores);
  }

  int64_t first_key_row() const { return batch_ / shape_.group_size * shape_.keys; }

  const Attention& shape_;
  int64_t batch_;
  int64_t first_query_;
  ScoreBlock scores_{};
};

// The slow path for NaN and infinity. A QueryBlock gives a hidden key a weight of zero, but zero times NaN or infinity
// is still NaN. So where a result is not finite, the work is done again on copies of the visible keys alone.

template <class T>
bool hides_keys(const Attention& shape, const AttentionInputs<T>& in) {
  return shape.causal || in.mask != nullptr || (in.bias != nullptr && in.bias_may_hide);
}

// Tests the sum of the values. If finite values overflow the sum, the caller merely takes the slow path without need.
template <class T>
bool all_finite(const T* values, int64_t count) {
  T sum = 0;
  fold_for<T>(Reducer::sum).each_row(values, 1, count, &sum);
  return std::isfinite(sum);
}

// Whether all queries of a batch see the same keys in the same way, as they do under a padding mask.
bool queries_see_same_keys(const Attention& shape) {
  return !shape.causal && shape.mask.query_stride == 0 && shape.bias.query_stride == 0 && shape.keep.query_stride == 0;
}

// Contiguous copies of the keys and values that one query sees, with their bias and dropout. The queries after it can
// share the copies if they see the same keys.
template <class T>
class VisibleKeys {
 public:
  VisibleKeys(const Attention& shape, const AttentionInputs<T>& in, int64_t batch, int64_t query)
      : shape_(shape),
        query_row_(batch * shape.queries + query),
        queries_(in.query + query_row_ * shape.depth),
        key_rows_(shape.keys),
        keys_(shape.keys * shape.depth),
        values_(shape.keys * shape.value_depth),
        bias_(shape.keys),
        keep_(shape.keys),
        has_bias_(in.bias != nullptr),
        has_dropout_(in.keep != nullptr) {
    const int64_t end = shape.causal ? std::min(shape.keys, shape.query_offset + query + 1) : shape.keys;
    const int64_t mask_row = mask_row_offset(shape.mask, batch, query);
    const int64_t bias_row = mask_row_offset(shape.bias, batch, query);
    const int64_t keep_row = mask_row_offset(shape.keep, batch, query);
    for (int64_t key = 0; key < end; ++key) {
      if (in.mask != nullptr && !in.mask[mask_row + key * shape.mask.key_stride]) continue;
      if (has_bias_) bias_[count_] = in.bias[bias_row + key * shape.bias.key_stride];
      if (has_bias_ && bias_[count_] == kHidden<T>) continue;
      if (has_dropout_) keep_[count_] = in.keep[keep_row + key * shape.keep.key_stride];

      const int64_t row = batch / shape.group_size * shape.keys + key;
      std::copy_n(in.key + row * shape.depth, shape.depth, keys_.data() + count_ * shape.depth);
      std::copy_n(in.value + row * shape.value_depth, shape.value_depth, values_.data() + count_ * shape.value_depth);
      key_rows_[count_] = row;
      ++count_;
    }
  }

  // Writes the results of `queries` queries, starting with the constructor's.
  void forward(int64_t queries, T* out) const {
    attend(unmasked_shape(queries), inputs(), out + query_row_ * shape_.value_depth);
  }

  // Writes the gradients of those queries, and adds to the gradients of the visible keys and values.
  void backward(int64_t queries, const T* upstream, const AttentionGradients<T>& out) const {
    const Scratch<T> key_gradients(count_ * shape_.depth);
    const Scratch<T> value_gradients(count_ * shape_.value_depth);
    const Scratch<T> score_gradients(out.scores != nullptr ? queries * count_ : 0);
    const AttentionGradients<T> gradients = {.query = out.query + query_row_ * shape_.depth,
                                             .key = key_gradients.data(),
                                             .value = value_gradients.data(),
                                             .scores = out.scores != nullptr ? score_gradients.data() : nullptr};
    attend_backward(unmasked_shape(queries), inputs(), upstream + query_row_ * shape_.value_depth, gradients);

    add_to_key_rows(gradients.key, shape_.depth, out.key);
    add_to_key_rows(gradients.value, shape_.value_depth, out.value);
    if (out.scores != nullptr) scatter_scores(gradients.scores, queries, out.scores);
  }

 private:
  Attention unmasked_shape(int64_t queries) const {
    return {.batches = 1,
            .queries = queries,
            .keys = count_,
            .depth = shape_.depth,
            .value_depth = shape_.value_depth,
            .scale = shape_.scale,
            .causal = false,
            .mask = {},
            .bias = {.key_stride = 1},
            .keep = {.key_stride = 1}};
  }

  AttentionInputs<T> inputs() const {
    return {.query = queries_,
            .key = keys_.data(),
            .value = values_.data(),
            .mask = nullptr,
            .bias = has_bias_ ? bias_.data() : nullptr,
            .keep = has_dropout_ ? keep_.data() : nullptr,
            .bias_may_hide = false};
  }

  void scatter_scores(const T* of_visible_keys, int64_t queries, T* all_scores) const {
    for (int64_t query = 0; query < queries; ++query) {
      T* row = all_scores + (query_row_ + query) * shape_.keys;
      for (int64_t key = 0; key < count_; ++key)
        row[key_rows_[key] % shape_.keys] = of_visible_keys[query * count_ + key];
    }
  }

  void add_to_key_rows(const T* per_visible_key, int64_t depth, T* per_key) const {
    for (int64_t key = 0; key < count_; ++key) {
      T* sums = per_key + key_rows_[key] * depth;
      for (int64_t i = 0; i < depth; ++i) sums[i] += per_visible_key[key * depth + i];
    }
  }

  const Attention& shape_;
  int64_t query_row_;  // Counted through all batches.
  const T* queries_;
  Scratch<int64_t> key_rows_;  // Each visible key's original row, counted through all batches.
  Scratch<T> keys_;
  Scratch<T> values_;
  Scratch<T> bias_;
  Scratch<bool> keep_;
  bool has_bias_;
  bool has_dropout_;
  int64_t count_ = 0;
};

template <class T>
void attend_to_visible(const Attention& shape, const AttentionInputs<T>& in, int64_t batch, int64_t first_query,
                       int64_t queries, T* out) {
  const int64_t queries_at_once = queries_see_same_keys(shape) ? queries : 1;
  for (int64_t query = first_query; query < first_query + queries; query += queries_at_once) {
    VisibleKeys<T>(shape, in, batch, query).forward(queries_at_once, out);
  }
}

// Zeroes the gradients that the batches of a group add to, or write only in part.
template <class T>
void clear_gradients(const Attention& shape, int64_t group, const AttentionGradients<T>& out) {
  std::fill_n(out.key + group * shape.keys * shape.depth, shape.keys * shape.depth, T{0});
  std::fill_n(out.value + group * shape.keys * shape.value_depth, shape.keys * shape.value_depth, T{0});
  const int64_t scores = shape.group_size * shape.queries * shape.keys;
  if (out.scores != nullptr) std::fill_n(out.scores + group * scores, scores, T{0});
}

// Skips the queries whose upstream gradient is all zeros. In self-attention over padding that holds NaN, a padded
// position is also a query. Its result is NaN, but the loss leaves it out, so it must not spoil the gradients.
template <class T>
void attend_to_visible_backward(const Attention& shape, const AttentionInputs<T>& in, int64_t batch, const T* upstream,
                                const AttentionGradients<T>& out) {
  const auto has_upstream = [&](int64_t query) {
    const T* row = upstream + (batch * shape.queries + query) * shape.value_depth;
    return std::any_of(row, row + shape.value_depth, [](T gradient) { return gradient != 0; });
  };
  std::fill_n(out.query + batch * shape.queries * shape.depth, shape.queries * shape.depth, T{0});

  int64_t begin = 0;
  while (begin < shape.queries) {
    int64_t end = begin + 1;
    if (has_upstream(begin)) {
      while (queries_see_same_keys(shape) && end < shape.queries && has_upstream(end)) ++end;
      VisibleKeys<T>(shape, in, batch, begin).backward(end - begin, upstream, out);
    }
    begin = end;
  }
}

// The values' gradient need not be checked. NaN in a key, a weight or a score's gradient reaches the queries' gradient,
// and NaN in a query reaches the keys'.
template <class T>
bool gradients_are_finite(const Attention& shape, int64_t group, const AttentionGradients<T>& gradients) {
  const int64_t query_size = shape.group_size * shape.queries * shape.depth;
  const int64_t key_size = shape.keys * shape.depth;
  return all_finite(gradients.query + group * query_size, query_size) &&
         all_finite(gradients.key + group * key_size, key_size);
}

}  // namespace

template <class T>
void attend(const Attention& shape, const AttentionInputs<T>& in, T* out) {
  const int64_t width = queries_per_block(shape);
  const int64_t blocks_per_batch = hwy::DivCeil(shape.queries, width);
  parallel_for(shape.batches * blocks_per_batch, width * cost_per_query(shape), [&](int64_t begin, int64_t end) {
    const Scratch<T> weights(shape.keys * width);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t batch = task / blocks_per_batch;
      const int64_t first_query = task % blocks_per_batch * width;
      const QueryBlock<T> block(shape, width, batch, first_query);
      block.compute_weights(in, weights.data());
      block.drop(in, weights.data());
      block.sum_over_keys(weights.data(), in.value, shape.value_depth, out);

      const T* results = out + block.first_query_row() * shape.value_depth;
      if (hides_keys(shape, in) && !all_finite(results, block.queries() * shape.value_depth)) {
        attend_to_visible(shape, in, batch, first_query, block.queries(), out);
      }
    }
  });
}

template <class T>
void attend_backward(const Attention& shape, const AttentionInputs<T>& in, const T* upstream,
                     const AttentionGradients<T>& out) {
  // All the blocks of a group add to the same keys' gradients, so a thread takes whole groups.
  const int64_t width = queries_per_block(shape);
  const int64_t cost_per_group = 2 * shape.group_size * shape.queries * cost_per_query(shape);
  parallel_for(shape.batches / shape.group_size, cost_per_group, [&](int64_t begin, int64_t end) {
    const Scratch<T> weights(shape.keys * width);
    const Scratch<T> score_gradients(shape.keys * width);
    for (int64_t group = begin; group < end; ++group) {
      clear_gradients(shape, group, out);
      if (shape.queries == 0) continue;  // An empty tensor may have more heads than a loop could count.

      const int64_t first_batch = group * shape.group_size;
      const int64_t end_batch = first_batch + shape.group_size;
      for (int64_t batch = first_batch; batch < end_batch; ++batch) {
        for (int64_t first_query = 0; first_query < shape.queries; first_query += width) {
          const QueryBlock<T> block(shape, width, batch, first_query);
          block.compute_weights(in, weights.data());
          block.compute_score_gradients(in, upstream, weights.data(), score_gradients.data());
          block.drop(in, weights.data());
          block.add_over_queries(weights.data(), upstream, shape.value_depth, out.value);
          block.add_over_queries(score_gradients.data(), in.query, shape.depth, out.key);
          block.sum_over_keys(score_gradients.data(), in.key, shape.depth, out.query);
          if (out.scores != nullptr) block.store_score_gradients(score_gradients.data(), out.scores);
        }
      }
      if (!hides_keys(shape, in) || gradients_are_finite(shape, group, out)) continue;

      clear_gradients(shape, group, out);
      for (int64_t batch = first_batch; batch < end_batch; ++batch) {
        attend_to_visible_backward(shape, in, batch, upstream, out);
      }
    }
  });
}

template void attend(const Attention&, const AttentionInputs<float>&, float*);
template void attend(const Attention&, const AttentionInputs<double>&, double*);
template void attend_backward(const Attention&, const AttentionInputs<float>&, const float*,
                              const AttentionGradients<float>&);
template void attend_backward(const Attention&, const AttentionInputs<double>&, const double*,
                              const AttentionGradients<double>&);

}  // namespace tapeflow::kernels
