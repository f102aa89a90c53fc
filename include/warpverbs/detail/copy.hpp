// Copies that a group makes together: wide, and with many loads in flight.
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

/// Asks for a line of GPU memory that the caller will read. Any address is harmless.
WV_HOST_DEVICE inline void prefetch([[maybe_unused]] Word address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address) : "memory");
#endif
}

#ifdef __CUDA_ARCH__

/// Each thread takes every `kStride`th vector. A constant stride makes the addresses immediates,
/// which saves the caller's kernel many registers.
template <Source kSource, int kInFlight, std::uint32_t kStride>
__device__ WV_INLINE void copy_vectors(WordPair* to, const WordPair* from, int count) {
  WV_NO_UNROLL
  for (; count > 0; count -= kInFlight * kStride) {
    WordPair held[kInFlight];
    WV_UNROLL
    for (int j = 0; j < kInFlight; ++j) {
      held[j] = {};
      if (j * static_cast<int>(kStride) >= count) continue;
      held[j] = kSource == Source::caller ? from[j * kStride] : peek_pair(&from[j * kStride].low);
    }
    WV_UNROLL
    for (int j = 0; j < kInFlight; ++j) {
      if (j * static_cast<int>(kStride) < count) to[j * kStride] = held[j];
    }
    to += kInFlight * kStride;
    from += kInFlight * kStride;
  }
}

#endif

/// Thread `rank` of `threads` copies its share. It is fast when `to` and `from` have the same
/// offset within 16 bytes, which the callers arrange, and right in any case.
template <Source kSource, int kInFlight = 8>
WV_HOST_DEVICE WV_INLINE void copy([[maybe_unused]] std::uint32_t rank,
                                   [[maybe_unused]] std::uint32_t threads, std::byte* to,
                                   const std::byte* from, std::uint32_t size) {
#ifdef __CUDA_ARCH__
  const auto to_offset = static_cast<std::uint32_t>(reinterpret_cast<Word>(to) % 16);
  const bool congruent = to_offset == reinterpret_cast<Word>(from) % 16;
  const std::uint32_t head = congruent ? min(size, (16 - to_offset) % 16) : size;
  const std::uint32_t vectors = (size - head) / 16;
  WV_NO_UNROLL
  for (std::uint32_t i = rank; i < size - vectors * 16; i += threads) {
    const std::uint32_t at = i < head ? i : i + vectors * 16;
    to[at] =
        kSource == Source::caller ? from[at] : static_cast<const volatile std::byte*>(from)[at];
  }
  auto* wide_to = reinterpret_cast<WordPair*>(to + head);
  const auto* wide_from = reinterpret_cast<const WordPair*>(from + head);
  if (threads < 32) {
    const std::uint32_t share = (vectors + threads - 1) / threads;
    const int left = static_cast<int>(vectors - rank * share);
    copy_vectors<kSource, kInFlight, 1>(wide_to + rank * share, wide_from + rank * share,
                                        min(left, static_cast<int>(share)));
  } else if (rank < 32) {
    copy_vectors<kSource, kInFlight, 32>(wide_to + rank, wide_from + rank,
                                         static_cast<int>(vectors - rank));
  }
#else
  std::memcpy(to, from, size);
#endif
}

#ifdef __CUDA_ARCH__

/// Copies the whole units in the middle, with many loads in flight, and the odd bytes round them.
template <class Unit, std::uint32_t kInFlight>
__device__ WV_INLINE void copy_in_units(std::uint32_t rank, std::uint32_t threads, std::byte* to,
                                        const std::byte* from, std::uint32_t size) {
  constexpr std::uint32_t kUnit = sizeof(Unit);
  const std::uint32_t head =
      min(size, static_cast<std::uint32_t>(0 - reinterpret_cast<Word>(to)) % kUnit);
  const std::uint32_t units = (size - head) / kUnit;
  WV_NO_UNROLL
  for (std::uint32_t i = rank; i < size - units * kUnit; i += threads) {
    const std::uint32_t at = i < head ? i : i + units * kUnit;
    to[at] = from[at];
  }
  WV_NO_UNROLL
  for (std::uint32_t first = rank; first < units; first += kInFlight * threads) {
    Unit held[kInFlight];
    WV_UNROLL
    for (std::uint32_t i = 0; i < kInFlight; ++i) {
      held[i] = {};
      if (first + i * threads >= units) continue;
      held[i] = reinterpret_cast<const Unit*>(from + head)[first + i * threads];
    }
    WV_UNROLL
    for (std::uint32_t i = 0; i < kInFlight; ++i) {
      if (first + i * threads >= units) continue;
      reinterpret_cast<Unit*>(to + head)[first + i * threads] = held[i];
    }
  }
}

#endif

/// Thread `rank` of `threads` copies its share of GPU memory, at any length and alignment.
template <class = void>  // So that only code that posts has a copy.
WV_HOST_DEVICE WV_OUT_OF_LINE void copy_across([[maybe_unused]] std::uint32_t rank,
                                               [[maybe_unused]] std::uint32_t threads, Word to,
                                               Word from, std::uint32_t size) {
#ifdef __CUDA_ARCH__
  if ((to ^ from) % 16 == 0) {
    copy_in_units<WordPair, 8>(rank, threads, at_address(to), at_address(from), size);
  } else if ((to ^ from) % 4 == 0) {
    copy_in_units<std::uint32_t, 8>(rank, threads, at_address(to), at_address(from), size);
  } else {
    copy_in_units<std::uint8_t, 8>(rank, threads, at_address(to), at_address(from), size);
  }
#else
  std::memcpy(at_address(to), at_address(from), size);
#endif
}

/// Word `index` of `size` bytes at any alignment. It reads no byte past them, and pads with zeros.
WV_HOST_DEVICE WV_INLINE Word load_word(const std::byte* from, std::uint32_t size,
                                        std::uint32_t index) {
  Word word = 0;
  const std::uint32_t start = index * 8;
  if (start + 8 <= size && reinterpret_cast<Word>(from) % 8 == 0) {
    WV_ON_GPU_ELSE(word = reinterpret_cast<const Word*>(from)[index],
                   std::memcpy(&word, from + start, sizeof word));
    return word;
  }
  WV_NO_UNROLL
  for (std::uint32_t at = start; at < size && at < start + 8; ++at) {
    word |= static_cast<Word>(from[at]) << (at % 8 * 8);
  }
  return word;
}

/// Stores `size` bytes from up to `kCount` words. An aligned word is stored whole, so that it can
/// be a signal.
template <std::uint32_t kCount>
WV_HOST_DEVICE WV_INLINE void store_words(std::byte* to, const Word* words, std::uint32_t size) {
  if ((reinterpret_cast<Word>(to) | size) % 8 == 0) {
    WV_UNROLL
    for (std::uint32_t i = 0; i < kCount; ++i) {
      if (i * 8 < size) publish(reinterpret_cast<Word*>(to) + i, words[i]);
    }
    return;
  }
  WV_UNROLL
  for (std::uint32_t i = 0; i < kCount; ++i) {
    WV_NO_UNROLL
    for (std::uint32_t at = i * 8; at < size && at < i * 8 + 8; ++at) {
      to[at] = static_cast<std::byte>(words[i] >> (at % 8 * 8));
    }
  }
}

}  // namespace wv::detail
