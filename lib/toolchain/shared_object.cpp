#include "lib/toolchain/shared_object.hpp"

#include <dlfcn.h>
#include <sys/statvfs.h>

#include <stdexcept>

#include "lib/core/errors/fail.hpp"
#include "lib/toolchain/c_compiler.hpp"
#include "lib/toolchain/cache.hpp"
#include "lib/toolchain/cache_folder.hpp"

namespace tapeflow::toolchain {
namespace {

bool is_mounted_noexec(const std::string& path) {
  struct statvfs mount {};
  return statvfs(path.c_str(), &mount) == 0 && (mount.f_flag & ST_NOEXEC) != 0;
}

// The entry is locked only until it is loaded. Eviction unlinks files and never rewrites them, so the mapping stays
// valid, and it keeps the inode, by which dlopen recognises a file, from being used again.
void* compile_and_load(const std::string& source) {
  const Words compiler = c_compiler();
  Words recipe = c_recipe(compiler);
  recipe.push_back(source);
  const CacheEntry entry(recipe, [&](const std::string& folder) {
    return Artifact{.path = compile_c(compiler, source, folder), .inputs = {}, .lookups = {}};
  });

  void* handle = dlopen(entry.path().c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle != nullptr) return handle;
  std::string reason = dlerror();
  if (is_mounted_noexec(entry.path())) {
    reason += std::string("; its disk is mounted noexec, so ") + kChooseAnotherFolder;
  }
  throw std::runtime_error("cannot load the compiled code: " + reason);
}

}  // namespace

SharedObject::SharedObject(const std::string& source) {
  try {
    handle_ = compile_and_load(source);
  } catch (const std::runtime_error& error) {
    fail("jit_compile: {}", error.what());
  }
}

SharedObject::~SharedObject() { dlclose(handle_); }

void* SharedObject::symbol(const std::string& name) const {
  void* address = dlsym(handle_, name.c_str());
  if (address == nullptr) fail("jit_compile: the compiled code does not define {}", name);
  return address;
}

void require_c_compiler() {
  try {
    c_compiler();
  } catch (const std::runtime_error& error) {
    fail("jit_compile: {}", error.what());
  }
}

}  // namespace tapeflow::toolchain
