// What `tapeflow run` precompiles and puts before every script.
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

// An uncaught tf::Error is bad input and no crash, so it ends the script with its message and status 1.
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
      kUsualHandler();
    }
    kUsualHandler();
    std::abort();
  }

  static inline const std::terminate_handler kUsualHandler = std::set_terminate(report);
};

}  // namespace tapeflow::cli
