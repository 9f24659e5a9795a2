// Converting between tensors and xtensor's arrays, and borrowing a user's buffer.
#include "tapeflow/xtensor.hpp"

#include "kernels/linalg/xtensor_compat.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/constant.hpp"
#include "test/support/expect.hpp"

TEST_CASE("any xtensor expression is copied into a tensor") {
  xt::xarray<double> array = {{1, 2, 3}, {4, 5, 6}};
  const tf::Tensor copy = tf::from_xtensor(array);
  expect_close(tf::from_xtensor(array * 2 + 1), tf::constant({{3.0, 5.0, 7.0}, {9.0, 11.0, 13.0}}), 0);
  expect_close(tf::from_xtensor(xt::transpose(array)), tf::constant({{1.0, 4.0}, {2.0, 5.0}, {3.0, 6.0}}), 0);
  expect_close(tf::from_xtensor(xt::view(array, xt::all(), xt::range(2, xt::placeholders::_, -2))),
               tf::constant({{3.0, 1.0}, {6.0, 4.0}}), 0);
  expect_close(tf::from_xtensor(xt::flip(array, 0)), tf::constant({{4.0, 5.0, 6.0}, {1.0, 2.0, 3.0}}), 0);
  expect_close(tf::from_xtensor(xt::view(array, 1, 2)), tf::constant(6.0), 0);
  expect_close(tf::from_xtensor(xt::view(array, xt::range(0, 0))), tf::zeros({0, 3}, tf::float64), 0);
  expect_close(tf::from_xtensor(array > 4), tf::constant({{false, false, false}, {false, true, true}}), 0);
  expect_close(tf::from_xtensor(xt::xarray<int16_t, xt::layout_type::column_major>{{1, 2}, {3, 4}}),
               tf::constant({{1, 2}, {3, 4}}), 0);

  array(0, 0) = 100;
  expect_values(copy, {1, 2, 3, 4, 5, 6});
}

TEST_CASE("a moved array is taken over without a copy") {
  xt::xarray<float> array = {1, 2, 3};
  const float* address = array.data();
  const tf::Tensor vector = tf::from_xtensor(std::move(array));
  CHECK(vector.values<float>().data() == address);

  xt::xtensor<int32_t, 2> matrix = {{1, 2}};
  const int32_t* matrix_address = matrix.data();
  const tf::Tensor taken = tf::from_xtensor(std::move(matrix));
  CHECK(taken.values<int32_t>().data() == matrix_address);
  expect_close(taken, tf::constant({1, 2}, {1, 2}), 0);
}

TEST_CASE("a view of a tensor shares its values and keeps them alive") {
  tf::Tensor tensor = tf::constant({{1.0F, 2.0F}, {3.0F, 4.0F}});
  auto view = tf::as_xtensor<float>(tensor);
  static_assert(!std::is_assignable_v<decltype(view(0, 0)), float>);
  CHECK(&view(0, 0) == tensor.values<float>().data());
  expect_error([&] { tf::as_xtensor<double>(tensor); }, {"float32[2, 2]", "float64"});

  // An op may overwrite a temporary that nothing else holds.
  const tf::Tensor doubled = std::move(tensor) * 2;
  CHECK(view(1, 0) == 3);
  expect_values(tf::from_xtensor(view + tf::as_xtensor<float>(doubled)), {3, 6, 9, 12});
  CHECK(tf::as_xtensor<double>(tf::constant(2.5))() == 2.5);
}

TEST_CASE("a borrowed buffer is never written") {
  const std::vector<float> buffer = {1, 2, 3};
  expect_values(tf::Tensor::borrow(buffer.data(), {3}) * 2, {2, 4, 6});
  CHECK(buffer == std::vector<float>{1, 2, 3});
}
