// Compiling C and loading the result into this process, through the cache.
#pragma once

#include <string>

namespace tapeflow::toolchain {

/// Machine code that was compiled from C and loaded into this process. It is unloaded when this is destroyed.
class SharedObject {
 public:
  /// Compiles `source` for this CPU, or finds it in the cache. Throws tf::Error ("jit_compile: ...").
  explicit SharedObject(const std::string& source);
  SharedObject(const SharedObject&) = delete;
  SharedObject& operator=(const SharedObject&) = delete;
  ~SharedObject();

  /// The address of a function or variable that the source defines. Throws if it is missing. Objects with the same
  /// source may share their variables.
  void* symbol(const std::string& name) const;

 private:
  void* handle_ = nullptr;
};

/// Throws the same error as SharedObject if there is no C compiler. It is cheap: it starts no process.
void require_c_compiler();

}  // namespace tapeflow::toolchain
