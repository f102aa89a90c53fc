#pragma once

#include "warpverbs/detail/storage_layout.hpp"

namespace wv::storage {

/// The argument of the kernel that runs a request in stream order. It is one block, so it needs no
/// memory of its own and a graph can replay it as it is.
struct StreamCall {
  static constexpr unsigned kThreads = 512;

  detail::FileHandle file;
  detail::IoCall call;
  IoResult* result = nullptr;
};

}  // namespace wv::storage
