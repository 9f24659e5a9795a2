#include "kernels/nn/attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/nn/softmax_loops.hpp"
#include "kernels/product/gemm.hpp"
#include "kernels/reduce/fold.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

// Wide blocks read the keys less often. Narrow ones skip more of a causal mask, and keep many keys' scores in cache.
int64_t queries_per_block(const Attention& shape) {
  if (shape.queries <= 16) return 16;
  return shape.causal || shape.keys > 1024 ? 32 : 64;
}

int64_t mask_offset(const MaskLayout& layout, int64_t batch) {
  int64_t offset = 0;
  for (int axis = layout.batch_rank - 1; axis >= 0; --axis) {
    offset += batch % layout.batch_dims[axis] * layout.batch_strides[axis];
    batch /= layout.batch_dims[axis];
  }
  return offset;
}

// Some queries of one problem, with the keys that any of them sees.
template <class T>
class Block {
 public:
  Block(const Attention& shape, int64_t width, int64_t batch, int64_t first)
      : shape_(shape), batch_(batch), first_(first) {
    const int64_t queries = std::min(width, shape.queries - first);
    const int64_t position = shape.query_offset + first;
    scores_ = shape.causal ? ScoreBlock{std::min(shape.keys, position + queries), queries, width, position}
                           : ScoreBlock{shape.keys, queries, width, shape.keys};
  }

  void compute_weights(const AttentionInputs<T>& in, T* weights) const {
    pair_up(in.key, in.query, shape_.depth, weights);
    if (in.mask != nullptr) apply_mask(in.mask, weights);
    softmax_loops<T>().weigh(scores_, static_cast<T>(shape_.scale), weights);
  }

  void compute_slopes(const AttentionInputs<T>& in, const T* upstream, const T* weights, T* slopes) const {
    pair_up(in.value, upstream, shape_.value_depth, slopes);
    softmax_loops<T>().weigh_backward(scores_, static_cast<T>(shape_.scale), weights, slopes);
  }

  // Gives each query the sum of the keys' rows, weighed by `factors`.
  void mix_for_queries(const T* factors, const T* per_key, int64_t depth, T* per_query) const {
    gemm({scores_.queries, depth, scores_.keys, true, false, scores_.stride, depth, depth}, factors,
         per_key + first_key() * depth, per_query + first_query() * depth);
  }

  // Adds to each key the sum of the queries' rows, weighed by `factors`.
  void add_to_keys(const T* factors, const T* per_query, int64_t depth, T* per_key) const {
    T* sums = per_key + first_key() * depth;
    gemm({scores_.keys, depth, scores_.queries, false, false, scores_.stride, depth, depth}, factors,
         per_query + first_query() * depth, sums, {.addend = sums, .addend_stride = depth});
  }

 private:
  int64_t first_query() const { return batch_ * shape_.queries + first_; }
  int64_t first_key() const { return batch_ * shape_.keys; }

  // The dot product of each key's row with each query's.
  void pair_up(const T* per_key, const T* per_query, int64_t depth, T* out) const {
    if (scores_.queries < scores_.stride) std::fill_n(out, scores_.keys * scores_.stride, T{0});
    gemm({scores_.keys, scores_.queries, depth, false, true, depth, depth, scores_.stride},
         per_key + first_key() * depth, per_query + first_query() * depth, out);
  }

  void apply_mask(const bool* mask, T* scores) const {
    const MaskLayout& layout = shape_.mask;
    mask += mask_offset(layout, batch_) + first_ * layout.query_stride;
    for (int64_t key = 0; key < scores_.keys; ++key, mask += layout.key_stride, scores += scores_.stride) {
      if (layout.query_stride == 0 && *mask) continue;
      for (int64_t query = 0; query < scores_.queries; ++query) {
        const T choices[] = {-std::numeric_limits<T>::infinity(), scores[query]};  // A branch would be hard to predict.
        scores[query] = choices[mask[query * layout.query_stride] ? 1 : 0];
      }
    }
  }

  const Attention& shape_;
  int64_t batch_, first_;
  ScoreBlock scores_{};
};

// The products of a Block give a hidden key a weight of zero, which does not stop NaN or infinity. Where a result shows
// either, the work is done again on copies of the visible keys alone.

template <class T>
bool hides_keys(const Attention& shape, const AttentionInputs<T>& in) {
  return shape.causal || in.mask != nullptr;
}

// It may also say no to finite values whose sum overflows.
template <class T>
bool all_finite(const T* values, int64_t count) {
  T sum = 0;
  fold_for<T>(Reducer::sum).each_row(values, 1, count, &sum);
  return std::isfinite(sum);
}

// Whether all queries of a problem see the same keys, as under a mask for padding.
bool queries_see_alike(const Attention& shape) { return !shape.causal && shape.mask.query_stride == 0; }

// The keys and values that one query sees, packed together. Neighbours that see the same can share them.
template <class T>
class VisibleKeys {
 public:
  VisibleKeys(const Attention& shape, const AttentionInputs<T>& in, int64_t batch, int64_t query)
      : shape_(shape),
        row_(batch * shape.queries + query),
        queries_(in.query + row_ * shape.depth),
        places_(shape.keys),
        keys_(shape.keys * shape.depth),
        values_(shape.keys * shape.value_depth) {
    const int64_t end = shape.causal ? std::min(shape.keys, shape.query_offset + query + 1) : shape.keys;
    const int64_t mask_row = mask_offset(shape.mask, batch) + query * shape.mask.query_stride;
    for (int64_t key = 0; key < end; ++key) {
      if (in.mask != nullptr && !in.mask[mask_row + key * shape.mask.key_stride]) continue;
      const int64_t place = batch * shape.keys + key;
      std::copy_n(in.key + place * shape.depth, shape.depth, keys_.data() + count_ * shape.depth);
      std::copy_n(in.value + place * shape.value_depth, shape.value_depth, values_.data() + count_ * shape.value_depth);
      places_[count_++] = place;
    }
  }

  // Gives the results of that many queries, from this one on.
  void forward(int64_t queries, T* out) const { attend(problem(queries), inputs(), out + row_ * shape_.value_depth); }

  // Gives their gradients, and adds to those of the keys and values.
  void backward(int64_t queries, const T* upstream, const AttentionGradients<T>& out) const {
    const Scratch<T> of_keys(count_ * shape_.depth), of_values(count_ * shape_.value_depth);
    attend_backward<T>(problem(queries), inputs(), upstream + row_ * shape_.value_depth,
                       {out.query + row_ * shape_.depth, of_keys.data(), of_values.data()});
    add_to_places(of_keys.data(), shape_.depth, out.key);
    add_to_places(of_values.data(), shape_.value_depth, out.value);
  }

 private:
  Attention problem(int64_t queries) const {
    return {1, queries, count_, shape_.depth, shape_.value_depth, shape_.scale, false, {}};
  }

  AttentionInputs<T> inputs() const { return {queries_, keys_.data(), values_.data(), nullptr}; }

  void add_to_places(const T* packed, int64_t depth, T* sums) const {
    for (int64_t key = 0; key < count_; ++key) {
      for (int64_t i = 0; i < depth; ++i) sums[places_[key] * depth + i] += packed[key * depth + i];
    }
  }

  const Attention& shape_;
  int64_t row_;
  const T* queries_;
  Scratch<int64_t> places_;
  Scratch<T> keys_, values_;
  int64_t count_ = 0;
};

template <class T>
void attend_to_visible(const Attention& shape, const AttentionInputs<T>& in, int64_t batch, int64_t first,
                       int64_t queries, T* out) {
  const int64_t together = queries_see_alike(shape) ? queries : 1;
  for (int64_t query = first; query < first + queries; query += together) {
    VisibleKeys<T>(shape, in, batch, query).forward(together, out);
  }
}

template <class T>
void clear_key_gradients(const Attention& shape, int64_t batch, const AttentionGradients<T>& out) {
  std::fill_n(out.key + batch * shape.keys * shape.depth, shape.keys * shape.depth, T{0});
  std::fill_n(out.value + batch * shape.keys * shape.value_depth, shape.keys * shape.value_depth, T{0});
}

// In self-attention the padding is also a query, whose result is NaN and is left out of the loss.
template <class T>
void attend_to_visible_backward(const Attention& shape, const AttentionInputs<T>& in, int64_t batch, const T* upstream,
                                const AttentionGradients<T>& out) {
  const auto is_used = [&](int64_t query) {
    const T* row = upstream + (batch * shape.queries + query) * shape.value_depth;
    return std::any_of(row, row + shape.value_depth, [](T slope) { return slope != 0; });
  };
  clear_key_gradients(shape, batch, out);
  std::fill_n(out.query + batch * shape.queries * shape.depth, shape.queries * shape.depth, T{0});
  for (int64_t first = 0; first < shape.queries;) {
    int64_t end = first + 1;
    if (is_used(first)) {
      while (queries_see_alike(shape) && end < shape.queries && is_used(end)) ++end;
      VisibleKeys<T>(shape, in, batch, first).backward(end - first, upstream, out);
    }
    first = end;
  }
}

int64_t cost_per_query(const Attention& shape) { return shape.keys * (4 + (shape.depth + shape.value_depth) / 8); }

}  // namespace

template <class T>
void attend(const Attention& shape, const AttentionInputs<T>& in, T* out) {
  const int64_t width = queries_per_block(shape), blocks = (shape.queries + width - 1) / width;
  parallel_for(shape.batches * blocks, width * cost_per_query(shape), [&](int64_t begin, int64_t end) {
    const Scratch<T> weights(shape.keys * width);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t batch = task / blocks, first = task % blocks * width;
      const Block<T> block(shape, width, batch, first);
      block.compute_weights(in, weights.data());
      block.mix_for_queries(weights.data(), in.value, shape.value_depth, out);
      const int64_t queries = std::min(width, shape.queries - first);
      const T* results = out + (batch * shape.queries + first) * shape.value_depth;
      if (hides_keys(shape, in) && !all_finite(results, queries * shape.value_depth)) {
        attend_to_visible(shape, in, batch, first, queries, out);
      }
    }
  });
}

template <class T>
void attend_backward(const Attention& shape, const AttentionInputs<T>& in, const T* upstream,
                     const AttentionGradients<T>& out) {
  const int64_t width = queries_per_block(shape);
  parallel_for(shape.batches, 2 * shape.queries * cost_per_query(shape), [&](int64_t begin, int64_t end) {
    const Scratch<T> weights(shape.keys * width), slopes(shape.keys * width);
    for (int64_t batch = begin; batch < end; ++batch) {
      clear_key_gradients(shape, batch, out);
      for (int64_t first = 0; first < shape.queries; first += width) {
        const Block<T> block(shape, width, batch, first);
        block.compute_weights(in, weights.data());
        block.compute_slopes(in, upstream, weights.data(), slopes.data());
        block.add_to_keys(weights.data(), upstream, shape.value_depth, out.value);
        block.add_to_keys(slopes.data(), in.query, shape.depth, out.key);
        block.mix_for_queries(slopes.data(), in.key, shape.depth, out.query);
      }
      // NaN in a key, a weight or a slope reaches the queries' gradient, and NaN in a query reaches the keys'.
      const int64_t query_size = shape.queries * shape.depth, key_size = shape.keys * shape.depth;
      if (hides_keys(shape, in) && !(all_finite(out.query + batch * query_size, query_size) &&
                                     all_finite(out.key + batch * key_size, key_size))) {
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
