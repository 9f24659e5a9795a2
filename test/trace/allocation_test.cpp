// A traced training step allocates nothing after its first two calls. This file counts the program's calls of glibc's
// allocator, which operator new uses too.
#include <cerrno>
#include <cstdlib>

#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/nn/dropout.hpp"
#include "tapeflow/nn/normalization.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/support/expect.hpp"

namespace {

thread_local int allocations = 0;

void* counted(void* memory) {
  ++allocations;
  return memory;
}

}  // namespace

// NOLINTBEGIN: the names and declarations are glibc's.
#pragma GCC visibility push(default)
extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* memory, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept { return counted(__libc_malloc(bytes)); }
void* calloc(size_t count, size_t bytes) noexcept { return counted(__libc_calloc(count, bytes)); }
void* realloc(void* memory, size_t bytes) noexcept { return counted(__libc_realloc(memory, bytes)); }
void* aligned_alloc(size_t alignment, size_t bytes) noexcept { return counted(__libc_memalign(alignment, bytes)); }
int posix_memalign(void** memory, size_t alignment, size_t bytes) noexcept {
  *memory = aligned_alloc(alignment, bytes);
  return *memory == nullptr ? ENOMEM : 0;
}
}
#pragma GCC visibility pop
// NOLINTEND

TEST_CASE("call_into allocates nothing for a whole training step after its first two calls") {
  const auto weight = [](const tf::Shape& shape) { return tf::Variable(tf::random::normal(shape, {.stddev = 0.1})); };
  const tf::Variables w{weight({3, 3, 1, 8}), weight({8}), weight({128, 32}), weight({32}), weight({32, 10})};
  const tf::train::Adam adam({.learning_rate = 0.01});
  const auto step = tf::function([&](const tf::Tensor& images, const tf::Tensor& labels) {
    const auto loss = [&] {
      tf::Tensor x = tf::nn::max_pool(tf::nn::relu(tf::nn::conv2d(images, w[0]) + w[1]), 2);
      x = tf::nn::layer_norm(tf::matmul(tf::reshape(x, {-1, 128}), w[2]), w[3] + 1, w[3]);
      x = tf::matmul(tf::nn::dropout(tf::nn::gelu(x), 0.1), w[4]);
      return tf::reduce_mean(tf::nn::sparse_softmax_cross_entropy_with_logits(labels, x));
    };
    return adam.minimize(loss, w);
  });
  const tf::Tensor images = tf::random::normal({16, 10, 10, 1});
  const tf::Tensor labels = tf::random::integers({16}, 0, 10);

  float first_loss = 0;
  float loss = 0;
  allocations = 0;
  step.call_into({first_loss}, images, labels);
  step.call_into({loss}, images, labels);
  const int while_warming_up = allocations;

  allocations = 0;
  for (int call = 0; call < 20; ++call) step.call_into({loss}, images, labels);
  const int when_warm = allocations;
  CHECK(while_warming_up > 0);
  CHECK(when_warm == 0);
  CHECK(loss < first_loss / 2);
}
