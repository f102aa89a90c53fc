// Starting deferred work from inside a kernel. Scopes are as in device.hpp.
#pragma once

#include <cstdint>

#include "warpverbs/detail/scope.hpp"

namespace wv {

namespace detail {

/// The word is pinned, and the CPU only reads it. So it is enough that the addition is atomic among
/// the threads of the GPU.
template <class Group>
WV_HOST_DEVICE WV_INLINE void add_to_counter(const Group& group, Word* word, Word count) {
  group.sync();
  if (group.rank() != 0) return;
  release_to_host();
  add_to(word, count);
  release_to_host();  // A kernel that goes on to wait must not leave the sum in a cache.
}

}  // namespace detail

/// A counter as kernels see it, from `Counter::device`. Pass it by value. To wait for the counter,
/// use the signal from `Queue::watch`.
class DeviceCounter {
 public:
  /// A handle to no counter, which ignores additions.
  DeviceCounter() = default;
  WV_HOST_DEVICE explicit DeviceCounter(detail::Word* word) : word_(word) {}

  /// Adds once for the whole scope. Work that this starts sees what its threads wrote before.
  template <class Scope>
  WV_HOST_DEVICE void add(const Scope& scope, std::uint64_t count = 1) const {
    if (word_ != nullptr) detail::add_to_counter(detail::group_of(scope), word_, count);
  }

 private:
  detail::Word* word_ = nullptr;
};

}  // namespace wv
