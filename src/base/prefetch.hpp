#pragma once

#include <cstddef>

namespace wv::base {

/// Asks for the cache lines of an object that is about to be written. Stores wait for their lines
/// one after another; these requests travel together.
template <class T>
void prefetch_to_write(const T& object, std::size_t size = sizeof(T)) {
  const auto* bytes = reinterpret_cast<const char*>(&object);
  for (std::size_t offset = 0; offset < size; offset += 64) {
#ifdef __x86_64__
    // The built-in would only ask to read, unless the whole build targeted newer processors.
    asm volatile("prefetchw (%0)" : : "r"(bytes + offset));
#else
    __builtin_prefetch(bytes + offset, 1);
#endif
  }
}

}  // namespace wv::base
