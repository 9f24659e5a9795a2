// A fixture that sets the library's number of threads for one test.
#pragma once

#include "tapeflow/measure/runtime.hpp"

template <int kCount>
class Threads {
 public:
  Threads() { tapeflow::set_num_threads(kCount); }
  ~Threads() { tapeflow::set_num_threads(before_); }

 private:
  int before_ = tapeflow::num_threads();
};
