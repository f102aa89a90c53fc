#pragma once

#include <atomic>
#include <cstdint>

#if defined(__SANITIZE_THREAD__)
#define WARPVERBS_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define WARPVERBS_THREAD_SANITIZER
#endif
#endif

namespace wv::base {

/// ThreadSanitizer sees no order that passes through another process, or through a second mapping
/// of one memory. Call this before a word leaves that way, and after one comes back. In any other
/// build it does nothing.
inline void show_outside_order() {
#ifdef WARPVERBS_THREAD_SANITIZER
  static std::atomic<std::uint32_t> order;
  order.fetch_add(1);
#endif
}

}  // namespace wv::base
