// Histories, and the SVG files of plots.
#include "tapeflow/train/plot.hpp"

#include <cfloat>
#include <numeric>

#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/train/history.hpp"
#include "test/report/text_search.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

// The SVG of one line, whose x values are 1, 2, 3 and so on.
std::string plot(const std::vector<double>& y, const tf::train::PlotOptions& options = {},
                 const std::string& name = "y") {
  std::vector<int> x(y.size());
  std::iota(x.begin(), x.end(), 1);
  const ScratchFolder folder;
  tf::train::save_plot(folder.path("plot.svg"), {{name, tf::constant(x), tf::constant(y)}}, options);
  return folder.read("plot.svg");
}

Texts y_ticks(const std::string& svg) { return texts_between(svg, "text-anchor=\"end\">", "<"); }

// The y of each dot, in pixels from the top. The frame goes from 44 to 384, so its middle is 214.
Texts dots(const std::string& svg) { return texts_between(svg, "cy=\"", "\""); }

}  // namespace

TEST_CASE("a history keeps metrics that come at different steps") {
  tf::train::History history("step");
  history.add(1, {{"loss", 0.1}});
  history.add(5, {{"loss", 0.25}});
  history.add(5, {{"=a,\"b\"", 7}});
  expect_error([&] { history.add(4, {}); }, {"4", "5"});
  expect_error([&] { history.add(5, {{"new", 1}, {"loss", 1}}); }, {"loss", "two values"});
  expect_error([&] { history.series("new"); }, {"new"});
  expect_values(history.series("=a,\"b\"").x, {5});

  const ScratchFolder folder;
  history.save_csv(folder.path("history.csv"));
  CHECK(folder.read("history.csv") == "step,loss,\"'=a,\"\"b\"\"\"\n1,0.1,nan\n5,0.25,7\n");
  history.save_plot(folder.path("history.svg"));
  const std::string svg = folder.read("history.svg");
  CHECK(has(svg, ">step<"));
  CHECK(has(svg, ">loss<"));
  CHECK(dots(svg).size() == 3);
}

TEST_CASE("a plot places its points on axes with round tick values") {
  const std::string linear = plot({0.1, 0.3, 0.2});
  CHECK(y_ticks(linear) == Texts{"0.1", "0.15", "0.2", "0.25", "0.3"});
  CHECK(dots(linear) == Texts{"384.0", "44.0", "214.0"});
  const std::string logarithmic = plot({1, 0, 0.1, -1, 0.01}, {.log_y = true});
  CHECK(y_ticks(logarithmic) == Texts{"0.01", "0.1", "1"});
  CHECK(dots(logarithmic) == Texts{"44.0", "214.0", "384.0"});
}

TEST_CASE("a plot takes gaps, constants, one point, none, and extremes") {
  // The legend's key is a line too, and is not counted.
  const auto lines_in = [](const std::string& svg) { return texts_between(svg, "stroke-width=\"2\"", "/").size() - 1; };
  CHECK(lines_in(plot({1, 2, NAN, 3, 4, INFINITY, 5})) == 2);
  CHECK(dots(plot({5, 5})) == Texts{"214.0", "214.0"});
  CHECK(dots(plot({0})) == Texts{"214.0"});
  CHECK(dots(plot({NAN})).empty());
  for (const std::vector<double>& y :
       {std::vector<double>{-DBL_MAX, DBL_MAX}, {0, 5e-324}, {1, 1 + 1e-15}, {1e9, 1e9 + 1}}) {
    const std::string svg = plot(y);
    CHECK(!has(svg, "nan"));
    CHECK(!has(svg, "inf"));
    CHECK(y_ticks(svg).at(0) != y_ticks(svg).at(1));
    for (const std::string& height : dots(svg)) CHECK(std::abs(std::stod(height) - 214) <= 170);
  }
}

TEST_CASE("texts in a plot are escaped, and a bad plot leaves no file") {
  const std::string svg = plot({1}, {.title = "</text><script>", .y_label = "a\x01z"}, "R&D \xC3\xA9");
  CHECK(has(svg, "&#60;/text&#62;&#60;script&#62;"));
  CHECK(has(svg, "R&#38;D &#233;"));
  CHECK(has(svg, ">a z<"));
  expect_error([] { plot({1}, {.title = "\xFF"}); }, {"plot.svg", "UTF-8"});
  const ScratchFolder folder;
  expect_error(
      [&] {
        tf::train::save_plot(folder.path("a.svg"), {{"y", tf::ones({2}), tf::ones({3})}});
      },
      {"2 x", "3 y"});
  expect_error([&] { tf::train::History().save_plot(folder.path("a.svg")); }, {"no lines"});
  CHECK(folder.file_count() == 0);
}

TEST_CASE("a series of dots marks every point and joins none") {
  const ScratchFolder folder;
  const tf::Tensor x = tf::range(100);
  const auto drawn = [&](tf::train::LineStyle style) {
    tf::train::save_plot(folder.path("plot.svg"), {{"x", x, x, style}});
    return folder.read("plot.svg");
  };
  const std::string scattered = drawn(tf::train::LineStyle::dots);
  CHECK(dots(scattered).size() == 101);  // One more dot is in the legend.
  CHECK(!has(scattered, "stroke-dasharray"));
  const std::string dashed = drawn(tf::train::LineStyle::dashed);
  CHECK(dots(dashed).empty());
  CHECK(has(dashed, "stroke-dasharray=\"7 5\""));
}
