#include "lib/plan/scalar/compiled_chain.hpp"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace tapeflow {
namespace {

using scalars::Array;
using scalars::Builder;
using scalars::Position;
using scalars::Scalar;
using scalars::Scalars;

// With shorter rows the chain's own kernel is faster, since one call of a costly loop covers several rows there.
constexpr int64_t kLeastColumns = 32;

/// The lanes are the columns of a row.
class ChainWriter {
 public:
  ChainWriter(Program row, std::vector<Shape> input_matrices, const Shape& matrix)
      : row_(std::move(row)), input_matrices_(std::move(input_matrices)), rows_(matrix[0]), columns_(matrix[1]) {}

  /// Threads share the rows, or the columns if there is only one row.
  int64_t items() const { return rows_ > 1 ? rows_ : columns_; }

  void write(Builder& builder, Arrays inputs, Arrays outputs, Scalar begin, Scalar end) const {
    for (Array* output : outputs) output->address();
    if (rows_ == 1) return write_row(builder, inputs, outputs, /*row=*/0, begin, end);
    builder.loop(begin, end, {}, [&](const Position& row, const Scalars& none) {
      write_row(builder, inputs, outputs, row, builder.constant(int64_t{0}), builder.constant(columns_));
      return none;
    });
  }

 private:
  void write_row(Builder& builder, Arrays inputs, Arrays outputs, const Position& row, Scalar begin, Scalar end) const {
    std::vector<Array*> input_rows;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Shape& matrix = input_matrices_[i];
      if (matrix[0] == 1) {
        input_rows.push_back(inputs[i]);
      } else {
        input_rows.push_back(&builder.row_of(*inputs[i], row, matrix[1], Array::Status::complete));
      }
    }
    std::vector<Array*> output_rows;
    for (Array* output : outputs) {
      output_rows.push_back(&builder.row_of(*output, row, columns_, Array::Status::unwritten));
    }

    builder.lanes(columns_, begin, end, [&] {
      write_program(builder, row_, input_rows, output_rows);
      return output_rows;
    });
  }

  Program row_;
  std::vector<Shape> input_matrices_;
  int64_t rows_;
  int64_t columns_;
};

}  // namespace

bool compile_chain(const Program& program, std::span<const Step* const> members,
                   const std::function<Shape(ValueId)>& matrix_of, int64_t cost, Step& chain) {
  const Shape matrix = matrix_of(chain.outputs[0]);
  const auto has_primitive = [](const Step* member) {
    return behaviour(*member->op).scalar_form != nullptr || scalars::function_of(behaviour(*member->op).loops);
  };
  if (matrix[1] < kLeastColumns || !std::ranges::all_of(members, has_primitive)) return false;

  // The same steps on one row. Constants are arguments too, since they may have rows of their own.
  Program row = program.excerpt(members, chain.inputs, chain.outputs);
  std::vector<Shape> input_matrices;
  for (size_t i = 0; i < chain.inputs.size(); ++i) {
    input_matrices.push_back(matrix_of(chain.inputs[i]));
    row.set_shape(row.arguments[i], {input_matrices[i][1]});
  }
  for (const Step& step : row.steps) row.set_shape(step.outputs[0], {matrix[1]});

  const auto writer = std::make_shared<const ChainWriter>(std::move(row), std::move(input_matrices), matrix);
  const auto write_part = [writer](Builder& builder, Arrays inputs, Arrays outputs, Scalar begin, Scalar end) {
    writer->write(builder, inputs, outputs, begin, end);
  };
  const auto write = [writer](Builder& builder, Arrays inputs, Arrays outputs) {
    writer->write(builder, inputs, outputs, builder.constant(int64_t{0}), builder.constant(writer->items()));
  };
  const int64_t cost_of_item = cost * matrix.num_elements() / writer->items();
  chain.inline_code = std::make_shared<InlineCode>(
      InlineCode{.write = write, .write_part = write_part, .work = {.items = writer->items(), .cost = cost_of_item}});

  // A single loop reads all the inputs of an element before it writes any output. Several loops do not.
  const auto splits_loop = [](const Step* member) {
    const std::optional<scalars::Primitive> function = scalars::function_of(behaviour(*member->op).loops);
    return function ? info_of(*function).is_costly : behaviour(*member->op).loops().cost > 1;
  };
  if (std::ranges::any_of(members, splits_loop)) chain.in_place.clear();
  return true;
}

}  // namespace tapeflow
