// The rings of the skeleton, shared by its kernels and its network threads.
#pragma once

#include <cstdint>

namespace wv::skeleton {

using Word = volatile std::uint64_t;

inline constexpr std::uint64_t kSlots = 1920;
inline constexpr std::uint64_t kWindow = 480;
inline constexpr std::uint64_t kSpan = 16384;  ///< Distinct messages in a buffer.
inline constexpr int kHeader = 28;
inline constexpr int kCrc = 4;
inline constexpr int kMaxQueues = 7;

struct Style {
  int run = 1;             ///< Messages that a warp posts behind one system fence.
  bool one_poller = true;  ///< One warp at a time polls the host word and shares it with its block.
};

/// One direction of one queue.
struct Lane {
  Style style;
  int payload = 0;
  int stride = 0;
  char* tx = nullptr;  ///< Pinned packet rings, offset so that each payload is 16-byte aligned.
  char* rx = nullptr;
  Word* posted = nullptr;  ///< For each slot, its message's number plus one once it is filled.
  Word* sent = nullptr;
  Word* landed = nullptr;
  Word* moved = nullptr;  ///< Like `posted`, once the message is in device memory.
  void* source = nullptr;
  void* target = nullptr;
};

}  // namespace wv::skeleton
