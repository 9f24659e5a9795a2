// Batches and train_validation_split.
#include "tapeflow/train/data.hpp"

#include <algorithm>
#include <numeric>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/random_state.hpp"
#include "test/support/expect.hpp"

namespace {

using Rows = std::vector<int>;
using tf::data::Batches;

Rows count_to(int count) {
  Rows rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

// Example i has the int i in the first tensor, and the floats {i, 2 * i} in the second.
tf::Tensors examples(int count) {
  const tf::Tensor numbers = tf::constant(count_to(count));
  return {numbers, tf::reshape(tf::cast(numbers, tf::float32), {-1, 1}) * tf::constant({1.0F, 2.0F})};
}

// Appends the numbers of a batch's examples, and checks that its two tensors are in the same order.
void append(Rows& rows, const tf::Tensors& batch) {
  REQUIRE(batch.size() == 2);
  std::vector<double> features;
  for (const int row : batch[0].to_vector<int>()) {
    rows.push_back(row);
    features.insert(features.end(), {1.0 * row, 2.0 * row});
  }
  expect_values(batch[1], features);
}

Rows rest_of_epoch(Batches batches) {
  Rows rows;
  for (const tf::Tensors& batch : batches) append(rows, batch);
  return rows;
}

// Whether each of the first `count` numbers occurs exactly once.
bool covers(Rows rows, int count) {
  std::sort(rows.begin(), rows.end());
  return rows == count_to(count);
}

}  // namespace

TEST_CASE("the last batch is short, unless it is dropped") {
  Batches batches(examples(10), {.batch_size = 4, .shuffle = false});
  CHECK(batches.size() == 3);
  CHECK(batches.next()->at(1).shape() == tf::Shape{4, 2});
  CHECK(batches.remaining() == 2);
  expect_values(batches.next()->at(0), {4, 5, 6, 7});
  expect_values(batches.next()->at(0), {8, 9});
  CHECK(batches.epoch() == 0);
  CHECK(!batches.next());
  CHECK(batches.epoch() == 1);

  const Batches whole(examples(10), {.batch_size = 4, .shuffle = false, .drop_remainder = true});
  CHECK(whole.size() == 2);
  CHECK(rest_of_epoch(whole) == count_to(8));
  CHECK(covers(rest_of_epoch(Batches(examples(3), {.batch_size = INT64_MAX})), 3));
}

TEST_CASE("each epoch has its own order, which follows from the seed alone") {
  tf::random::set_seed(7);
  const Batches batches(examples(50), {.batch_size = 8});
  const Rows first = rest_of_epoch(batches);
  const Rows second = rest_of_epoch(batches);
  CHECK((covers(first, 50) && covers(second, 50)));
  CHECK((first != second && first != count_to(50)));
  CHECK(tf::random::get_state().draws == 0);
  CHECK(rest_of_epoch(Batches(examples(50), {.batch_size = 3, .seed = 7})) == first);
  CHECK(rest_of_epoch(Batches(examples(50), {.batch_size = 8, .seed = 8})) != first);
}

TEST_CASE("a restored position goes on as the original does") {
  const int taken = GENERATE(0, 2, 3);
  Batches original(examples(20), {.batch_size = 8, .seed = 1});
  rest_of_epoch(original);
  for (int i = 0; i < taken; ++i) original.next();
  Batches resumed(examples(20), {.batch_size = 8, .seed = 2});
  resumed.next();
  resumed.set_position(original.position());
  CHECK(resumed.remaining() == 3 - taken);
  CHECK(rest_of_epoch(resumed) == rest_of_epoch(original));
  CHECK(rest_of_epoch(resumed) == rest_of_epoch(original));
  CHECK(resumed.position() == tf::data::Position{.seed = 1, .epoch = 3});
}

TEST_CASE("a split puts each example in exactly one part") {
  const auto [train, validation] = tf::data::train_validation_split(examples(40), 0.25, {.seed = 3});
  CHECK(validation[1].shape() == tf::Shape{10, 2});
  Rows rows;
  append(rows, train);
  append(rows, validation);
  CHECK((covers(rows, 40) && rows != count_to(40)));
  expect_close(tf::data::train_validation_split(examples(40), 0.25, {.seed = 3}).validation[0], validation[0]);
  expect_values(tf::data::train_validation_split(examples(5), 0.35, {.shuffle = false}).validation[0], {3, 4});
}

TEST_CASE("bad examples and options are refused") {
  expect_error([] { Batches({tf::ones({3, 2}), tf::ones({4})}); }, {"[3, 2]", "[4]"});
  expect_error([] { Batches(tf::ones({})); }, {"scalar"});
  expect_error([] { Batches(tf::ones({0, 2})); }, {"no examples"});
  expect_error([] { Batches(tf::Tensors{}); }, {"no tensors"});
  expect_error([] { Batches(examples(3), {.batch_size = 0}); }, {"batch_size", "0"});
  expect_error([] { Batches(examples(3), {.batch_size = 4, .drop_remainder = true}); }, {"drop_remainder"});
  expect_error([] { Batches(examples(3), {.shuffle = false, .seed = 1}); }, {"seed"});
  expect_error([] { Batches(examples(3)).set_position({.offset = 4}); }, {"4", "3 examples"});
  expect_error([] { tf::data::train_validation_split(examples(3), 0.01); }, {"empty"});
  expect_error([] { tf::data::train_validation_split(examples(3), NAN); }, {"nan"});
}
