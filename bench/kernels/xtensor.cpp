// The baselines that are xtensor expressions.
#include <algorithm>
#include <array>
#include <memory>

#include "bench/kernels/baselines.hpp"
#include "kernels/linalg/xtensor_compat.hpp"

namespace tapeflow::bench {
namespace {

// The operands and results of every ArrayOp.
template <class T>
class Arrays {
 public:
  Arrays(const Tensor& x, const Tensor& y) : x_(matrix_of(x)), y_(matrix_of(y)), out_(x_), bias_(xt::row(y_, 0)) {}

  // `assign` writes in place, where `=` would fill a temporary first.
  void run(ArrayOp op) {
    switch (op) {
      case ArrayOp::add:
        out_.assign(x_ + y_);
        break;
      case ArrayOp::bias_add:
        out_.assign(x_ + bias_);
        break;
      case ArrayOp::relu:
        out_.assign(xt::maximum(x_, T{0}));
        break;
      case ArrayOp::exp:
        out_.assign(xt::exp(x_));
        break;
      case ArrayOp::tanh:
        out_.assign(xt::tanh(x_));
        break;
      case ArrayOp::sigmoid:
        out_.assign(T{1} / (T{1} + xt::exp(-x_)));
        break;
      case ArrayOp::sum:
        total_ = xt::sum(x_, xt::evaluation_strategy::immediate)();
        break;
      case ArrayOp::sum_rows:
        reduced_ = sum_along(x_, 1);
        break;
      case ArrayOp::sum_columns:
        reduced_ = sum_along(x_, 0);
        break;
      case ArrayOp::max_rows:
        reduced_ = row_maxima(x_);
        break;
      case ArrayOp::softmax:
        out_.assign(xt::exp(x_ - as_column(row_maxima(x_))));
        out_.assign(out_ / as_column(sum_along(out_, 1)));
        break;
    }
  }

 private:
  using Matrix = xt::xtensor<T, 2>;
  using Vector = xt::xtensor<T, 1>;
  using Axis = std::array<size_t, 1>;

  static Matrix matrix_of(const Tensor& tensor) {
    Matrix matrix(std::array{static_cast<size_t>(tensor.shape()[0]), static_cast<size_t>(tensor.shape()[1])});
    std::copy_n(tensor.values<T>().data(), matrix.size(), matrix.data());
    return matrix;
  }
  static Matrix as_column(const Vector& vector) {
    Matrix column(std::array{vector.size(), size_t{1}});
    std::copy_n(vector.data(), vector.size(), column.data());
    return column;
  }
  static Vector sum_along(const Matrix& matrix, size_t axis) {
    return xt::sum(matrix, Axis{axis}, xt::evaluation_strategy::immediate);
  }
  static Vector row_maxima(const Matrix& matrix) {
    return xt::amax(matrix, Axis{1}, xt::evaluation_strategy::immediate);
  }

  Matrix x_;
  Matrix y_;
  Matrix out_;
  Vector bias_;
  Vector reduced_;
  T total_ = 0;
};

template <class T>
Body expression(ArrayOp op, const Tensor& x, const Tensor& y) {
  return [op, arrays = std::make_shared<Arrays<T>>(x, y)] { arrays->run(op); };
}

}  // namespace

Body xtensor_expression(ArrayOp op, const Tensor& x, const Tensor& y) {
  return visit_floating(x.dtype(), [&]<class T>() { return expression<T>(op, x, y); });
}

}  // namespace tapeflow::bench
