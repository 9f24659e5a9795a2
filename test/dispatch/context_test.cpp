// The guards that hide ops from tapes, and those that change the thread's mode, may end in any order.
#include "tapeflow/context.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/graph/graph.hpp"
#include "test/support/expect.hpp"

namespace {

constexpr int kGuards = 3;
using Order = std::array<int, kGuards>;
using Guards = std::array<std::optional<tf::ScopeGuard>, kGuards>;

std::vector<Order> every_order() {
  std::vector<Order> orders;
  Order order{0, 1, 2};
  do {
    orders.push_back(order);
  } while (std::next_permutation(order.begin(), order.end()));
  return orders;
}

/// Whether the tape records an op that runs now. A tape starts to watch a variable when it records a read of it.
bool is_recording(const tf::GradientTape& tape) {
  const size_t before = tape.watched_variables().size();
  tf::Variable(1.0).value();
  return tape.watched_variables().size() > before;
}

/// The index of the newest guard that is still open, or -1.
int newest_open(const Guards& guards) {
  int index = kGuards - 1;
  while (index >= 0 && !guards[index]) --index;
  return index;
}

}  // namespace

TEST_CASE("a tape is paused for as long as any guard that is newer than the tape is open") {
  for (const Order& order : every_order()) {
    std::array<std::optional<tf::GradientTape>, kGuards> tapes;
    Guards guards;
    for (int i = 0; i < kGuards; ++i) {
      tapes[i].emplace();
      guards[i].emplace(tf::stop_recording());
    }

    for (const int ending : order) {
      guards[ending].reset();
      for (int i = 0; i < kGuards; ++i) {
        CAPTURE(order, ending, i);
        CHECK(is_recording(*tapes[i]) == (i > newest_open(guards)));
      }
    }
  }
}

TEST_CASE("the default graph is that of the newest guard that is open") {
  const std::array<tf::Graph, kGuards> graphs;
  for (const Order& order : every_order()) {
    Guards guards;
    for (int i = 0; i < kGuards; ++i) guards[i].emplace(graphs[i].as_default());

    for (const int ending : order) {
      guards[ending].reset();
      const int newest = newest_open(guards);
      CAPTURE(order, ending);
      CHECK(tf::executing_eagerly() == (newest < 0));
      if (newest >= 0) CHECK(tf::get_default_graph() == graphs[newest]);
    }
  }
}
