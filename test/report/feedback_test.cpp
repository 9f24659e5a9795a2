// Metrics, the progress bar, histories and plots.
#include <pty.h>

#include <cfloat>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/train/history.hpp"
#include "tapeflow/train/progress.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

using Texts = std::vector<std::string>;
using tf::train::Progress;

// Each stretch of `text` that has `before` and `after` around it.
Texts pieces(const std::string& text, const std::string& before, const std::string& after) {
  Texts found;
  for (size_t at = text.find(before); at != std::string::npos; at = text.find(before, at)) {
    at += before.size();
    found.push_back(text.substr(at, text.find(after, at) - at));
  }
  return found;
}

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

template <class Loop>
std::string written_to_file(Loop loop) {
  const ScratchFolder folder;
  std::FILE* file = std::fopen(folder.path("log").c_str(), "w");
  loop(file);
  std::fclose(file);
  return folder.read("log");
}

template <class Loop>
std::string written_to_terminal(unsigned short columns, Loop loop) {
  int reader = 0;
  int writer = 0;
  const winsize window = {24, columns, 0, 0};
  REQUIRE(openpty(&reader, &writer, nullptr, nullptr, &window) == 0);
  std::FILE* terminal = fdopen(writer, "w");
  loop(terminal);
  std::fclose(terminal);
  std::string text;
  for (char c = 0; read(reader, &c, 1) == 1;) text += c;
  close(reader);
  return text;
}

std::string plot(const std::vector<double>& y, const tf::train::PlotOptions& options = {},
                 const std::string& name = "y") {
  std::vector<int> x;
  while (x.size() < y.size()) x.push_back(static_cast<int>(x.size()) + 1);
  const ScratchFolder folder;
  tf::train::save_plot(folder.path("plot.svg"), {{name, tf::constant(x), tf::constant(y)}}, options);
  return folder.read("plot.svg");
}

Texts y_ticks(const std::string& svg) { return pieces(svg, "text-anchor=\"end\">", "<"); }

// The heights of the dots, in pixels from the top. The frame goes from 44 to 384.
Texts dots(const std::string& svg) { return pieces(svg, "cy=\"", "\""); }

}  // namespace

TEST_CASE("a mean weighs its values") {
  const tf::train::Mean mean;
  CHECK(std::isnan(mean.result()));
  mean.add(tf::constant({1.0F, 2.0F, 3.0F}));
  CHECK(mean.result() == 2);
  mean.add(10, 5);
  CHECK(mean.result() == 7);
  mean.reset();
  mean.add(tf::constant({1, 5}), tf::constant({0.75, 0.25}));
  expect_error([&] { mean.add(tf::ones({2}), tf::ones({2, 1})); }, {"[2]", "[2, 1]"});
  CHECK(mean.result() == 2);
}

TEST_CASE("accuracy takes scores or classes, and refuses what would broadcast") {
  const tf::train::Accuracy accuracy;
  const tf::Tensor labels = tf::constant({1, 0, 1}, tf::uint8);
  accuracy.add(labels, tf::constant({{0.1, 0.9}, {0.2, 0.8}, {0.3, 0.7}}));
  CHECK(accuracy.result() == 2.0 / 3);
  accuracy.add(labels, tf::constant({-1.0, 1.0, 1.0}) > 0);
  CHECK(accuracy.result() == 0.5);
  expect_error([&] { accuracy.add(labels, tf::ones({3, 1})); }, {"one score"});
  expect_error([&] { accuracy.add(labels, tf::ones({3, 1}, tf::int32)); }, {"[3]", "[3, 1]"});
  expect_error([&] { accuracy.add(labels, tf::ones({3})); }, {"float32[3]"});
  expect_error([&] { accuracy.add(tf::ones({3}), tf::ones({3, 2})); }, {"integer labels"});
}

TEST_CASE("a traced function and a Session add to a metric on every run") {
  const tf::train::Mean mean;
  const auto add = tf::function([&](const tf::Tensor& x) { mean.add(x); });
  for (const float value : {1.0F, 2.0F}) add(tf::fill({2}, value));
  const tf::Graph graph;
  const auto building = graph.as_default();
  const tf::Tensor x = tf::placeholder(tf::float32, {-1});
  const float nine = 9;
  expect_values(tf::Session(graph).run(mean.add(x), {{x, tf::Tensor::borrow(&nine, {1})}}), {15, 5});
  expect_values(tf::Session(graph).run(mean.reset()), {0, 0});
}

TEST_CASE("off a terminal, progress is plain lines") {
  const auto run = [](double log_seconds) {
    return written_to_file([&](std::FILE* file) {
      Progress progress(12, {.label = "epoch\n1", .done = 9, .log_seconds = log_seconds, .stream = file});
      for (const double loss : {0.5, 2e-5, 0.25}) progress.step({{"loss", loss}, {"size", tf::constant(3)}});
      expect_error([&] { progress.step(); }, {"12 of 12"});
    });
  };
  const Texts lines = pieces(run(0), "epoch 1 ", "\n");
  REQUIRE(lines.size() == 3);
  CHECK((lines[1].starts_with("11/12  ") && lines[1].ends_with(" left  loss 2.00e-05  size 3.0000")));
  CHECK((lines[2].starts_with("12/12  ") && has(lines[2], "step") && !has(lines[2], "left")));
  const std::string quiet = run(INFINITY);
  CHECK(quiet.find_first_of("\r\n\x1b") == quiet.size() - 1);
  CHECK(written_to_file([](std::FILE* file) { const Progress left_early(5, {.stream = file}); }) == "0/5\n");
  expect_error([] { Progress(3, {.done = 4}); }, {"4 of 3"});
}

TEST_CASE("on a terminal, progress is a bar that fits the width") {
  const auto frames = [](unsigned short columns) {
    const std::string text = written_to_terminal(columns, [](std::FILE* terminal) {
      Progress progress(2, {.label = "training", .done = 1, .stream = terminal});
      progress.step({{"loss", 0.5}});
    });
    CHECK(text.ends_with("\n"));
    return pieces(text, "\rtraining", "\x1b[K");
  };
  const Texts wide = frames(120);
  REQUIRE(wide.size() == 2);
  CHECK(wide[0] == " [===============               ] 1/2");
  CHECK((wide[1].starts_with(" [==============================] 2/2") && wide[1].ends_with("loss 0.5000")));
  CHECK(frames(30).at(0) == " [=====     ] 1/2");
  const Texts narrow = frames(11);
  CHECK(narrow.at(0) == " 1");
  CHECK(narrow.at(1).ends_with("loss 0.5000"));
}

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
  CHECK((has(svg, ">step<") && has(svg, ">loss<")));
  CHECK(dots(svg).size() == 3);
}

TEST_CASE("a plot puts points on round axes") {
  const std::string linear = plot({0.1, 0.3, 0.2});
  CHECK(y_ticks(linear) == Texts{"0.1", "0.15", "0.2", "0.25", "0.3"});
  CHECK(dots(linear) == Texts{"384.0", "44.0", "214.0"});
  const std::string logarithmic = plot({1, 0, 0.1, -1, 0.01}, {.log_y = true});
  CHECK(y_ticks(logarithmic) == Texts{"0.01", "0.1", "1"});
  CHECK(dots(logarithmic) == Texts{"44.0", "214.0", "384.0"});
}

TEST_CASE("a plot takes gaps, constants, one point, none, and extremes") {
  const auto lines_in = [](const std::string& svg) { return pieces(svg, "stroke-width=\"2\"", "/").size() - 1; };
  CHECK(lines_in(plot({1, 2, NAN, 3, 4, INFINITY, 5})) == 2);
  CHECK(dots(plot({5, 5})) == Texts{"214.0", "214.0"});
  CHECK(dots(plot({0})) == Texts{"214.0"});
  CHECK(dots(plot({NAN})).empty());
  for (const std::vector<double>& y :
       {std::vector<double>{-DBL_MAX, DBL_MAX}, {0, 5e-324}, {1, 1 + 1e-15}, {1e9, 1e9 + 1}}) {
    const std::string svg = plot(y);
    CHECK((!has(svg, "nan") && !has(svg, "inf")));
    CHECK(y_ticks(svg).at(0) != y_ticks(svg).at(1));
    for (const std::string& height : dots(svg)) CHECK(std::abs(std::stod(height) - 214) <= 170);
  }
}

TEST_CASE("texts in a plot stay text, and a bad plot leaves no file") {
  const std::string svg = plot({1}, {.title = "</text><script>", .y_label = "a\x01z"}, "R&D \xC3\xA9");
  CHECK((has(svg, "&#60;/text&#62;&#60;script&#62;") && has(svg, "R&#38;D &#233;") && has(svg, ">a z<")));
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
  CHECK(dots(scattered).size() == 101);  // With the one in the legend.
  CHECK(!has(scattered, "stroke-dasharray"));
  const std::string dashed = drawn(tf::train::LineStyle::dashed);
  CHECK(dots(dashed).empty());
  CHECK(has(dashed, "stroke-dasharray=\"7 5\""));
}
