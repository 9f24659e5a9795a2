#include "tapeflow/error.hpp"

#include <mutex>
#include <thread>

#include "lib/core/errors/origin.hpp"

namespace tapeflow {

struct Error::Location {
  Origin origin;
  std::thread::id thread = std::this_thread::get_id();
  std::once_flag described;
  std::string full_text;
};

Error::Error(const std::string& message) : std::runtime_error(message), location_(std::make_shared<Location>()) {
  location_->origin = origin_of_error();
}

Error::Error(const char* message) : Error(std::string(message)) {}

Error::Error(const std::string& message, const Error& cause)
    : std::runtime_error(message), location_(std::make_shared<Location>()) {
  // The stack of a kernel's worker thread does not lead back to the program.
  const bool same_thread = cause.location_ != nullptr && cause.location_->thread == location_->thread;
  location_->origin = same_thread ? cause.location_->origin : origin_of_error();
}

const char* Error::what() const noexcept try {
  if (location_ == nullptr) return message();  // It was moved from.
  std::call_once(location_->described, [this] {
    std::string text = message();
    const std::string where = describe(location_->origin);
    const bool has_several_lines = text.find('\n') != std::string::npos;
    if (!where.empty()) text += (has_several_lines ? "\n(" : " (") + where + ")";
    location_->full_text = std::move(text);
  });
  return location_->full_text.c_str();
} catch (const std::exception&) {
  return message();
}

}  // namespace tapeflow
