// The progress bar, on a terminal and in a file.
#include "tapeflow/train/progress.hpp"

#include <pty.h>

#include <cmath>

#include "tapeflow/constant.hpp"
#include "test/report/text_search.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

using tf::train::Progress;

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
  const winsize window = {.ws_row = 24, .ws_col = columns, .ws_xpixel = 0, .ws_ypixel = 0};
  REQUIRE(openpty(&reader, &writer, nullptr, nullptr, &window) == 0);
  std::FILE* terminal = fdopen(writer, "w");
  loop(terminal);
  std::fclose(terminal);
  std::string text;
  char letter = 0;
  while (read(reader, &letter, 1) == 1) text += letter;
  close(reader);
  return text;
}

}  // namespace

TEST_CASE("off a terminal, progress is plain lines") {
  const auto run = [](double log_seconds) {
    return written_to_file([&](std::FILE* file) {
      Progress progress(12, {.label = "epoch\n1", .done = 9, .log_seconds = log_seconds, .stream = file});
      for (const double loss : {0.5, 2e-5, 0.25}) progress.step({{"loss", loss}, {"size", tf::constant(3)}});
      expect_error([&] { progress.step(); }, {"12 of 12"});
    });
  };
  const Texts lines = texts_between(run(0), "epoch 1 ", "\n");
  REQUIRE(lines.size() == 3);
  CHECK(lines[1].starts_with("11/12  "));
  CHECK(lines[1].ends_with(" left  loss 2.00e-05  size 3.0000"));
  CHECK(lines[2].starts_with("12/12  "));
  CHECK(has(lines[2], "step"));
  CHECK(!has(lines[2], "left"));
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
    return texts_between(text, "\rtraining", "\x1b[K");
  };
  const Texts wide = frames(120);
  REQUIRE(wide.size() == 2);
  CHECK(wide[0] == " [===============               ] 1/2");
  CHECK(wide[1].starts_with(" [==============================] 2/2"));
  CHECK(wide[1].ends_with("loss 0.5000"));
  CHECK(frames(30).at(0) == " [=====     ] 1/2");
  const Texts narrow = frames(11);
  CHECK(narrow.at(0) == " 1");
  CHECK(narrow.at(1).ends_with("loss 0.5000"));
}
