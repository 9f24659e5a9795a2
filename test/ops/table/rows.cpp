#include "test/ops/table/rows.hpp"

#include <random>
#include <set>

#include "tapeflow/extend/registry.hpp"
#include "test/support/catch.hpp"

namespace {

std::vector<std::vector<Row> (*)()>& families() {
  static std::vector<std::vector<Row> (*)()> list;
  return list;
}

constexpr unsigned kSeed = 1;

// It restarts in each test case, so that a test gets the same values whichever tests ran before it.
std::mt19937& generator() {
  static std::mt19937 instance;
  static std::string seeded_for;
  const std::string test_case = Catch::getResultCapture().getCurrentTestName();
  if (test_case != seeded_for) {
    instance.seed(kSeed);
    seeded_for = test_case;
  }
  return instance;
}

}  // namespace

std::vector<tf::Attr> Row::attrs_in_order() const {
  std::vector<tf::Attr> ordered;
  for (const tf::AttrDef& def : tf::find_op(op).signature().attrs) {
    if (def.bound_by >= 0) continue;
    const auto given = attrs.find(std::string(def.name));
    ordered.push_back(given != attrs.end() ? given->second : def.default_value());
  }
  return ordered;
}

tf::Tensors Row::run(const tf::Tensors& values) const {
  return call ? call(values) : tf::execute_op(op, values, attrs);
}

tf::Tensor values(const tf::Shape& shape, double low, double high, tf::DType dtype) {
  std::vector<double> numbers(shape.num_elements());
  // The standard distributions differ between libraries, so this scales the 32 random bits itself.
  std::mt19937& random_bits = generator();
  for (double& number : numbers) number = low + (high - low) * static_cast<double>(random_bits()) / 0x1p32;
  return tf::cast(tf::constant(numbers, shape), dtype);
}

tf::Tensor ints(std::initializer_list<int> numbers) { return tf::constant(std::vector<int>(numbers)); }

tf::Tensor integer(int number) { return tf::constant(number); }

tf::Tensor random_key() { return tf::constant({7, 3}, tf::int64); }

RowFamily::RowFamily(std::vector<Row> (*make_rows)()) { families().push_back(make_rows); }

const std::vector<Row>& all_rows() {
  static const std::vector<Row> rows = [] {
    const std::mt19937 callers_state = generator();
    std::vector<Row> made;
    for (const auto make_rows : families()) {
      generator().seed(kSeed);  // A family's values do not depend on the others.
      for (Row& row : make_rows()) made.push_back(std::move(row));
    }
    generator() = callers_state;
    return made;
  }();
  return rows;
}

void for_each_row(const std::function<void(const Row&)>& check) {
  std::set<std::string> ops;
  for (const Row& row : all_rows()) ops.insert(row.op);
  for (const std::string& op : ops) {
    DYNAMIC_SECTION(op) {
      int number = 0;
      for (const Row& row : all_rows()) {
        if (row.op != op) continue;
        INFO("row " << number << " of " << op);
        check(row);
        ++number;
      }
    }
  }
}
