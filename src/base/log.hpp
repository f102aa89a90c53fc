#pragma once

#include <string_view>

#include "warpverbs/settings.hpp"

namespace wv::base {

/// Writes one line to standard error if `threshold`, a NIC's setting, lets `level` through.
void log(LogLevel threshold, LogLevel level, std::string_view message) noexcept;

}  // namespace wv::base
