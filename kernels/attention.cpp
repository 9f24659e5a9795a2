#include "kernels/attention.hpp"

#include <algorithm>
#include <limits>

#include "kernels/gemm.hpp"
#include "kernels/parallel.hpp"
#include "kernels/scratch.hpp"
#include "kernels/softmax_loops.hpp"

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
    scores_ = shape.causal ? ScoreBlock{std::min(shape.keys, first + queries), queries, width, first}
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

int64_t cost_per_query(const Attention& shape) { return shape.keys * (4 + (shape.depth + shape.value_depth) / 8); }

}  // namespace

template <class T>
void attend(const Attention& shape, const AttentionInputs<T>& in, T* out) {
  const int64_t width = queries_per_block(shape), blocks = (shape.queries + width - 1) / width;
  parallel_for(shape.batches * blocks, width * cost_per_query(shape), [&](int64_t begin, int64_t end) {
    const Scratch<T> weights(shape.keys * width);
    for (int64_t task = begin; task < end; ++task) {
      const Block<T> block(shape, width, task / blocks, task % blocks * width);
      block.compute_weights(in, weights.data());
      block.mix_for_queries(weights.data(), in.value, shape.value_depth, out);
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
      std::fill_n(out.key + batch * shape.keys * shape.depth, shape.keys * shape.depth, T{0});
      std::fill_n(out.value + batch * shape.keys * shape.value_depth, shape.keys * shape.value_depth, T{0});
      for (int64_t first = 0; first < shape.queries; first += width) {
        const Block<T> block(shape, width, batch, first);
        block.compute_weights(in, weights.data());
        block.compute_slopes(in, upstream, weights.data(), slopes.data());
        block.add_to_keys(weights.data(), upstream, shape.value_depth, out.value);
        block.add_to_keys(slopes.data(), in.query, shape.depth, out.key);
        block.mix_for_queries(slopes.data(), in.key, shape.depth, out.query);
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
