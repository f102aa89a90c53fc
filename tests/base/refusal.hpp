#pragma once

#include <string>

#include "warpverbs/error.hpp"

namespace wv::test {

/// The message of the `Error` that `call` throws, or an empty string.
template <class Call>
std::string refusal(Call call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

}  // namespace wv::test
