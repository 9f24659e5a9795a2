// A log of the variables and modules that are made, from which a module learns which of them are its members.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>

#include "lib/core/call_stack.hpp"

namespace tapeflow {

/// The making of a variable or a module, or the moving of a module.
struct Construction {
  const void* address;
  std::weak_ptr<void> module = {};  // Its record, if it is a module.
  uint64_t variable_id = 0;
  std::string variable_name = {};
  uint64_t serial = 0;
  std::thread::id thread = {};
  CallStack calls = {};
};

/// An entry stays in the log as long as somebody holds it.
using ConstructionPointer = std::shared_ptr<const Construction>;

/// Keeps the log open until it stops. A module has one until its members are known.
class ConstructionWatch {
 public:
  ConstructionWatch();
  ConstructionWatch(const ConstructionWatch&) = delete;
  ~ConstructionWatch() { stop(); }

  void stop();

 private:
  std::atomic<bool> watching_{true};
};

/// Fills in the serial number, the thread and the calls. Gives null, at no cost, while the log is closed.
ConstructionPointer log_construction(Construction construction);

/// The first entry with a higher serial number, or null.
ConstructionPointer construction_after(uint64_t serial);

/// The highest serial number so far.
uint64_t last_construction_serial();

}  // namespace tapeflow
