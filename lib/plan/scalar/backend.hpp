// How the small programs of one plan, and of the plans nested in it, are run: interpreted, compiled, or exported as C.
//
// A "small program" is a sequence of steps on tiny tensors, rewritten as instructions on single numbers
// (lib/scalars/code.hpp). It runs as one kernel.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "lib/scalars/code.hpp"
#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

class SmallKernel;

class Backend {
 public:
  enum class Kind {
    interpreter,
    compiler,
    exporter,  // The whole function becomes one Code, and nothing runs.
  };

  /// Throws if a compiler is needed and there is none.
  explicit Backend(Kind kind);

  Kind kind() const { return kind_; }
  bool interprets() const { return kind_ == Kind::interpreter; }
  bool compiles() const { return kind_ == Kind::compiler; }
  bool exports() const { return kind_ == Kind::exporter; }

  /// For Code with `part_begin` and `part_end`: how many items there are to share among threads, and the cost of each.
  struct SharedWork {
    int64_t items = 0;
    int64_t cost = 0;
  };
  /// A kernel that runs the code. It must not run until `finish` has returned.
  Kernel kernel_for(scalars::Code code, SharedWork work);
  /// Compiles the kernels that still exist, all at once: starting the compiler costs more than a short function does.
  void finish();

  std::set<std::string> unexportable;  // A description of each op that the exporter could not write.

 private:
  Kind kind_;
  std::vector<std::weak_ptr<SmallKernel>> uncompiled_;
};

using BackendPointer = std::shared_ptr<Backend>;

}  // namespace tapeflow
