// Under an address-space limit, products and factorisations give the right result or an error, and the process ends.
#include <thread>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/measure/runtime.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/child_process.hpp"
#include "test/support/expect.hpp"

namespace {

constexpr size_t kMiB = 1 << 20;
constexpr const char* kRoomVariable = "TAPEFLOW_TEST_ROOM_MIB";

/// Runs `is_right`, and gives false if it ran out of memory. Throws for a wrong result or any other error.
bool runs(const std::function<bool()>& is_right) {
  try {
    demand(is_right(), "wrong result");
    return true;
  } catch (const tf::Error& error) {
    demand(std::string(error.what()).find("out of memory") != std::string::npos, error.what());
    return false;
  }
}

bool product_is_right() {
  const tf::Tensor ones = tf::ones({700, 700});
  const tf::Tensor product = tf::matmul(ones, ones);
  return tf::reduce_min(product).item<float>() == 700 && tf::reduce_max(product).item<float>() == 700;
}

bool inverses_are_right() {
  return tf::reduce_sum(tf::linalg::inv(tf::ones({8, 1, 1}) * tf::eye(128) * 2)).item<float>() == 8 * 64;
}

/// Runs one test case in a new process, since a forked one would have its parent's buffers and none of its threads.
std::string failure_in_new_process(const char* test_case, const std::function<void()>& prepare) {
  return failure_in_child([&](const Announce&) {
    prepare();
    alarm(60);
    execl("/proc/self/exe", "test_process", test_case, "--out", "/dev/stderr", "--reporter", "compact", nullptr);
    demand(false, "cannot start the test program");
  });
}

std::function<void()> limit_to(size_t bytes) {
  return [bytes] {
    const rlimit both{bytes, bytes};
    setrlimit(RLIMIT_AS, &both);
  };
}

/// The address space that OpenBLAS takes before tapeflow is loaded, apart from its code. It ends the process if it
/// cannot have that much. It starts a worker with a stack for each core, and some builds map a buffer for each too.
size_t startup_bytes_of_openblas() {
  const size_t stacks = std::thread::hardware_concurrency() * 8 * kMiB;
  const size_t buffers = std::thread::hardware_concurrency() * 129 * kMiB;
  const std::string failure = failure_in_new_process("nothing but starting", limit_to(stacks + 150 * kMiB));
  return failure == " (the child failed)" ? stacks + buffers : stacks;
}

}  // namespace

TEST_CASE("nothing but starting", "[.]") { CHECK(tf::num_threads() > 0); }

TEST_CASE("linear algebra with the room that the environment names", "[.]") {
  tf::set_num_threads(4);
  const char* room_text = std::getenv(kRoomVariable);
  const size_t room = room_text == nullptr ? 0 : std::stoul(room_text);
  if (room > 0) limit_address_space(room * kMiB);
  for (int round = 0; round < 3; ++round) {
    const bool multiplied = runs(product_is_right);
    const bool inverted = runs(inverses_are_right);
    if (room >= 400) CHECK((multiplied && inverted));
  }
  if (room == 0) return;
  limit_address_space(16'384 * kMiB);
  CHECK(product_is_right());
  CHECK(inverses_are_right());
}

TEST_CASE("a limit that is set while the program runs gives results or errors") {
  if (kSanitized) return;
  const int room = GENERATE(12, 64, 160, 400, 1200);
  INFO(room << " MiB");
  const auto name_the_room = [&] { setenv(kRoomVariable, std::to_string(room).c_str(), 1); };
  CHECK(failure_in_new_process("linear algebra with the room*", name_the_room) == "");
}

TEST_CASE("a limit that the program starts with gives results or errors") {
  if (kSanitized) return;
  const size_t bytes = startup_bytes_of_openblas() + GENERATE(150, 250, 350, 500) * kMiB;
  INFO(bytes / kMiB << " MiB");
  CHECK(failure_in_new_process("linear algebra with the room*", limit_to(bytes)) == "");
}
