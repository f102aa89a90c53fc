#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <memory>

namespace wv::base {
namespace {

// Outside spdlog's registry, which is the application's, and never destroyed, since progress
// threads may still log while the process exits.
spdlog::logger& logger() {
  static spdlog::logger* const instance = [] {
    auto made = std::make_unique<spdlog::logger>("warpverbs",
                                                 std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("%n[%P] %H:%M:%S.%e %l: %v");
    made->set_level(spdlog::level::trace);
    return made.release();
  }();
  return *instance;
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  if (level == LogLevel::error) return spdlog::level::err;
  if (level == LogLevel::warning) return spdlog::level::warn;
  return level == LogLevel::info ? spdlog::level::info : spdlog::level::debug;
}

}  // namespace

void log(LogLevel threshold, LogLevel level, std::string_view message) noexcept {
  if (level == LogLevel::off || level > threshold) return;
  try {
    logger().log(to_spdlog(level), spdlog::string_view_t(message.data(), message.size()));
  } catch (...) {
    return;  // Out of memory, with nowhere left to say so.
  }
}

}  // namespace wv::base
