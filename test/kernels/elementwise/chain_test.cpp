// Fused chains of elementwise loops.
#include "kernels/elementwise/chain.hpp"

#include <vector>

#include "kernels/elementwise/elementwise.hpp"
#include "test/kernels/support.hpp"
#include "test/support/catch.hpp"

namespace kernels = tapeflow::kernels;
using kernels::Chain;

TEST_CASE("a chain of one row is right for any length and number of temporaries", "[elementwise]") {
  const int64_t columns = GENERATE(1, 3, 64, 128, 129, 1030);
  const int temporaries = GENERATE(1, 16, 17);
  CAPTURE(columns, temporaries);

  using Source = Chain::Operand::Source;
  const auto operand = [](Source source, int index) { return Chain::Operand{source, index, sizeof(double)}; };
  const Chain::Operand x = operand(Source::input, 0);
  const Chain::Operand scalar = {Source::input, 1, sizeof(double), /*varies_by_row=*/false, /*varies_by_column=*/false};
  const Chain::Operand total = operand(Source::output, 0);
  const kernels::Loop add = kernels::add().float64;

  // Temporary i is x + (i + 1) * scalar. All are filled before any is added to the total.
  Chain chain = {.rows = 1, .columns = columns, .links = {}, .temporaries = temporaries, .cost = 1};
  for (int i = 0; i < temporaries; ++i) {
    chain.links.push_back(
        {add, {i == 0 ? x : operand(Source::temporary, i - 1), scalar}, operand(Source::temporary, i)});
  }
  for (int i = 0; i < temporaries; ++i) {
    chain.links.push_back({add, {i == 0 ? x : total, operand(Source::temporary, i)}, total});
  }

  const std::vector<double> values = exact_values<double>(columns, /*seed=*/1);
  const double step = 2;
  std::vector<double> result(columns);
  const void* const inputs[] = {values.data(), &step};
  void* const outputs[] = {result.data()};
  kernels::run_chain(chain, inputs, outputs);

  std::vector<double> expected = values;
  for (double& value : expected) value = (temporaries + 1) * (value + temporaries * step / 2);
  CHECK(result == expected);
}
