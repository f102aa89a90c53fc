#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

#include "warpverbs/error.hpp"

namespace wv::base {

/// Throws the set-up exception. Say what is wrong, then what to do about it.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

inline std::string error_text(int code = errno) { return std::generic_category().message(code); }

}  // namespace wv::base
