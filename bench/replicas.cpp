// How training scales over one-thread replicas, each with a batch of 64: tapeflow run --replicas 2 bench/replicas.cpp
// The model is the cnn workload's. Rank 0 alone and all ranks together take turns, so both meet the same machine.
#include <cstdio>
#include <tapeflow/distribute.hpp>
#include <tapeflow/tapeflow.hpp>
#include <thread>

#include "timing.hpp"

namespace tf = tapeflow;

namespace {

constexpr int kBatch = 64;

tf::Tensor convolve_and_pool(const tf::Tensor& x, const tf::Tensor& filter, const tf::Tensor& bias) {
  return tf::nn::max_pool(tf::nn::relu(tf::nn::conv2d(x, filter, {.padding = tf::Padding::same}) + bias), {2, 2});
}

double time_step() {
  tf::Variables w;
  for (const tf::Shape& shape : tf::Shapes{{3, 3, 1, 16}, {16}, {3, 3, 16, 32}, {32}, {49 * 32, 10}, {10}}) {
    w.emplace_back(0.05 * tf::random::normal(shape));
  }
  const tf::train::Adam adam;
  auto step = tf::function([&](const tf::Tensor& images, const tf::Tensor& labels) {
    const auto loss = [&] {
      const tf::Tensor features = convolve_and_pool(convolve_and_pool(images, w[0], w[1]), w[2], w[3]);
      const tf::Tensor logits = tf::matmul(tf::reshape(features, {kBatch, -1}), w[4]) + w[5];
      return tf::reduce_mean(tf::nn::sparse_softmax_cross_entropy_with_logits(labels, logits));
    };
    return adam.minimize(loss, w);
  });
  const tf::Tensor images = tf::random::normal({kBatch, 28, 28, 1});
  const tf::Tensor labels = tf::floormod(tf::range(kBatch), 10);
  return median_microseconds(20, 4, [&] { step(images, labels); });
}

}  // namespace

int main() {
  tf::set_num_threads(1);
  for (int turn = 0; turn < 5; ++turn) {
    std::optional<tf::distribute::Replicas> replicas(std::in_place);
    const int rank = replicas->rank();
    const int size = replicas->size();
    const double together = time_step();
    // The other ranks sleep while rank 0 runs alone, which takes 84 steps and a trace.
    constexpr int kStepsToSleep = 120;
    const auto pause = replicas->sum(tf::constant(rank == 0 ? together : 0)).item<double>() * kStepsToSleep;
    replicas.reset();
    if (rank != 0) {  // Waiting in MPI would spin, and slow a rank on the same physical core.
      std::this_thread::sleep_for(std::chrono::duration<double, std::micro>(pause));
      continue;
    }
    const double alone = time_step();
    std::printf("1 rank: %.0f us a step; %d ranks: %.0f us; %.2fx the throughput\n", alone, size, together,
                size * alone / together);
  }
}
