// Sequences and optional values, within a model. Their lengths and positions must be known while it is traced.
#include "lib/onnx/load/ops/shape.hpp"
#include "tapeflow/operand.hpp"

namespace tapeflow::onnx {
namespace {

// An empty tensor may have an axis of any length, so its size does not limit the pieces.
constexpr int64_t kMostPieces = 4'000'000;

// `last` is the highest position that is allowed. A negative one counts from the end of the sequence.
ptrdiff_t position_in(const Value& sequence, const Value& position, int64_t last) {
  const int64_t given = Extent(position.tensor()).number();
  const int64_t length = std::ssize(sequence.items());
  if (given < -length || given > last) fail("the position {} is out of range for a sequence of {}", given, length);
  return given < 0 ? given + length : given;
}

Values construct(const Call& call) { return Value::from_sequence(call.inputs()); }

Translation empty(Attributes& attributes) {
  attributes.dtype("dtype");  // An empty sequence has no tensor to give it to.
  return construct;
}

Values length(const Call& call) { return Value::from_integers({std::ssize(call[0].items())}, /*is_scalar=*/true); }

Values item_at(const Call& call) {
  const std::vector<Value>& items = call[0].items();
  return items[position_in(call[0], call[1], std::ssize(items) - 1)];
}

Values insert(const Call& call) {
  std::vector<Value> items = call[0].items();
  const ptrdiff_t position = call.has(2) ? position_in(call[0], call[2], std::ssize(items)) : std::ssize(items);
  items.insert(items.begin() + position, call[1]);
  return Value::from_sequence(std::move(items));
}

Values erase(const Call& call) {
  std::vector<Value> items = call[0].items();
  const Value position = call.has(1) ? call[1] : Value::from_integers({-1}, /*is_scalar=*/true);
  items.erase(items.begin() + position_in(call[0], position, std::ssize(items) - 1));
  return Value::from_sequence(std::move(items));
}

Translation join(Attributes& attributes) {
  const auto axis = attributes.required<int64_t>("axis");
  const bool stacks = attributes.flag("new_axis");
  return [=](const Call& call) {
    Values pieces;
    for (const Value& item : call[0].items()) pieces.push_back(stacks ? unsqueezed(item, {axis}) : item);
    return concatenated(pieces, axis);
  };
}

// The second input has the size of each piece, or one size for all but the last. Without it they have the size 1.
Translation cut(Attributes& attributes) {
  const int64_t axis = attributes.integer("axis", 0);
  const bool keeps_axis = attributes.flag("keepdims", true);
  return [=](const Call& call) {
    Extents sizes = call.has(1) ? call[1].integers() : Extents{1};
    if (!call.has(1) || call[1].rank() == 0) {
      const Extent size = sizes[0];
      const Extent total = call[0].extent(axis);
      const int64_t count = (total / size).number();
      if (count > kMostPieces) fail("it would give {} pieces, and the limit is {}", count, kMostPieces);
      sizes.assign(count, size);
      if (!(total % size).is(0)) sizes.push_back(total % size);
    }
    Values pieces = sizes.empty() ? Values() : split_into(call[0], sizes, axis);
    if (!call.has(1) && !keeps_axis) {
      for (Value& piece : pieces) piece = squeezed(piece, {axis});
    }
    return Value::from_sequence(std::move(pieces));
  };
}

// An optional value that is present is just that value here.
Values is_present(const Call& call) { return Operand(call.has(0)).tensor(); }

constexpr Row kSequenceRows[] = {
    {"ConcatFromSequence", 1, join},
    {"Optional", 1, plain<same_value>},
    {"OptionalGetElement", 1, plain<same_value>},
    {"OptionalHasElement", {0, 1}, plain<is_present>},
    {"SequenceAt", 2, plain<item_at>},
    {"SequenceConstruct", {1, Arity::kAny}, plain<construct>},
    {"SequenceEmpty", 0, empty},
    {"SequenceErase", {1, 2}, plain<erase>},
    {"SequenceInsert", {2, 3}, plain<insert>},
    {"SequenceLength", 1, plain<length>},
    {"SplitToSequence", {1, 2}, cut},
};

}  // namespace

Rows sequence_rows() { return kSequenceRows; }

}  // namespace tapeflow::onnx
