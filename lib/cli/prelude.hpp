// The header that `tapeflow run` precompiles, and includes before every script.
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <functional>
#include <iomanip>
#include <iostream>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "tapeflow/tapeflow.hpp"

namespace tapeflow::cli {

// Installs a terminate handler. An uncaught tf::Error means bad input and not a crash, so the handler prints its
// message and exits with status 1. Anything else goes to the previous handler.
class UncaughtErrorReport {
  [[noreturn]] static void report() {
    std::cout.flush();
    std::fflush(nullptr);
    try {
      if (std::current_exception()) throw;
    } catch (const Error& error) {
      std::fprintf(stderr, "error: %s\n", error.what());
      std::_Exit(1);
    } catch (...) {
      kPreviousHandler();
    }
    kPreviousHandler();
    std::abort();
  }

  static inline const std::terminate_handler kPreviousHandler = std::set_terminate(report);
};

}  // namespace tapeflow::cli
