// Copies that a group makes together, shaped for the bus: wide, and with many loads in flight.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "warpverbs/detail/ordering.hpp"

namespace wv::detail {

/// Who wrote the source of a copy.
enum class Source : std::uint8_t {
  caller,  ///< The group itself, in any memory: ordinary loads will do.
  others,  ///< The CPU or another kernel: the loads must not be served from the L1 cache.
};

template <class T = std::byte>
WV_HOST_DEVICE T* at_address(Word address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

#ifdef __CUDA_ARCH__

template <Source kSource>
__device__ WV_INLINE WordPair load_unit(const WordPair* from) {
  return kSource == Source::caller ? *from : peek_pair(&from->low);
}

template <Source kSource>
__device__ WV_INLINE std::byte load_unit(const std::byte* from) {
  return kSource == Source::caller ? *from : *static_cast<const volatile std::byte*>(from);
}

/// Copies `count` units, leaving out `gap` units after the first `before_gap`.
template <Source kSource, std::uint32_t kInFlight, class Unit>
__device__ WV_INLINE void copy_units(std::uint32_t rank, std::uint32_t threads, Unit* to,
                                     const Unit* from, std::uint32_t count,
                                     std::uint32_t before_gap = 0, std::uint32_t gap = 0) {
  WV_NO_UNROLL
  for (std::uint32_t base = rank; base < count; base += kInFlight * threads) {
    Unit held[kInFlight];
    WV_UNROLL
    for (std::uint32_t j = 0; j < kInFlight; ++j) {
      const std::uint32_t i = base + j * threads;
      if (i < count) held[j] = load_unit<kSource>(from + i + (i < before_gap ? 0 : gap));
    }
    WV_UNROLL
    for (std::uint32_t j = 0; j < kInFlight; ++j) {
      const std::uint32_t i = base + j * threads;
      if (i < count) to[i + (i < before_gap ? 0 : gap)] = held[j];
    }
  }
}

#endif

/// Thread `rank` of `threads` copies its share. It is fast when `to` and `from` have the same
/// offset within 16 bytes, which the callers arrange, and right in any case.
template <Source kSource>
WV_HOST_DEVICE WV_INLINE void copy([[maybe_unused]] std::uint32_t rank,
                                   [[maybe_unused]] std::uint32_t threads, std::byte* to,
                                   const std::byte* from, std::uint32_t size) {
#ifdef __CUDA_ARCH__
  const auto to_offset = static_cast<std::uint32_t>(reinterpret_cast<Word>(to) % 16);
  const bool congruent = to_offset == reinterpret_cast<Word>(from) % 16;
  const std::uint32_t head = congruent ? min(size, (16 - to_offset) % 16) : size;
  const std::uint32_t vectors = (size - head) / 16;
  copy_units<kSource, 8>(rank, threads, reinterpret_cast<WordPair*>(to + head),
                         reinterpret_cast<const WordPair*>(from + head), vectors);
  copy_units<kSource, 4>(rank, threads, to, from, size - vectors * 16, head, vectors * 16);
#else
  std::memcpy(to, from, size);
#endif
}

/// Gathers up to `kCount` words from `size` bytes at any alignment, reading no byte past them.
template <std::uint32_t kCount>
WV_HOST_DEVICE WV_INLINE void load_words(Word* words, const std::byte* from, std::uint32_t size) {
#ifdef __CUDA_ARCH__
  const bool whole_words = (reinterpret_cast<Word>(from) | size) % 8 == 0;
  WV_UNROLL
  for (std::uint32_t i = 0; i < kCount; ++i) {
    Word word = 0;
    if (whole_words) {
      if (i * 8 < size) word = reinterpret_cast<const Word*>(from)[i];
    } else {
      WV_NO_UNROLL
      for (std::uint32_t at = i * 8; at < size && at < i * 8 + 8; ++at) {
        word |= static_cast<Word>(from[at]) << (at % 8 * 8);
      }
    }
    words[i] = word;
  }
#else
  if (size != 0) std::memcpy(words, from, size);
#endif
}

/// The reverse of `load_words`. An aligned word is stored whole, so it can be a signal.
template <std::uint32_t kCount>
WV_HOST_DEVICE WV_INLINE void store_words(std::byte* to, const Word* words, std::uint32_t size) {
  const bool whole_words = (reinterpret_cast<Word>(to) | size) % 8 == 0;
  WV_UNROLL
  for (std::uint32_t i = 0; i < kCount; ++i) {
    if (whole_words) {
      if (i * 8 < size) publish(reinterpret_cast<Word*>(to) + i, words[i]);
    } else {
      WV_NO_UNROLL
      for (std::uint32_t at = i * 8; at < size && at < i * 8 + 8; ++at) {
        to[at] = static_cast<std::byte>(words[i] >> (at % 8 * 8));
      }
    }
  }
}

}  // namespace wv::detail
