// Memory with regular gaps, and copies between it and packed bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "warpverbs/detail/copy.hpp"

namespace wv::gpu {

/// Runs of equal length in nested loops, the first of which is the innermost.
struct alignas(16) Strided {
  static constexpr std::uint32_t kLevels = 4;

  detail::Word address = 0;
  std::uint32_t run = 0;
  std::uint32_t size = 0;  ///< Of all the runs together.
  std::uint32_t counts[kLevels]{1, 1, 1, 1};
  std::int64_t strides[kLevels]{};

  WV_HOST_DEVICE static Strided dense(const void* bytes, std::uint32_t length) {
    return {.address = reinterpret_cast<detail::Word>(bytes), .run = length, .size = length};
  }

  /// Where the byte at this offset of the packed form lives.
  WV_HOST_DEVICE WV_INLINE detail::Word address_of(std::uint32_t offset) const {
    std::uint32_t index = offset / run;
    detail::Word at = address + (offset - index * run);
    WV_UNROLL
    for (std::uint32_t level = 0; level < kLevels; ++level) {
      if (index == 0) break;
      const std::uint32_t outer = index / counts[level];
      at += (index - outer * counts[level]) * static_cast<detail::Word>(strides[level]);
      index = outer;
    }
    return at;
  }
};

enum class Direction : std::uint8_t { pack, unpack };

/// Part of a message: `size` bytes from `offset` in its packed form, which are at `packed`.
struct Slice {
  detail::Word packed = 0;
  std::uint32_t offset = 0;
  std::uint32_t size = 0;
};

/// All of a thread's loads cross the bus together.
template <Direction kDirection, class Unit>
WV_HOST_DEVICE WV_INLINE void copy_units(std::uint32_t rank, std::uint32_t threads,
                                         const Strided& memory, const Slice& slice) {
  constexpr std::uint32_t kInFlight = kDirection == Direction::pack ? 4 : 8;
  const auto end_of = [&](Direction side, std::uint32_t at) {
    return detail::at_address<Unit>(side == kDirection ? memory.address_of(slice.offset + at)
                                                       : slice.packed + at);
  };
  const std::uint32_t step = threads * sizeof(Unit);
  WV_NO_UNROLL
  for (std::uint32_t first = rank * sizeof(Unit); first < slice.size; first += kInFlight * step) {
    Unit held[kInFlight]{};
    WV_UNROLL
    for (std::uint32_t i = 0; i < kInFlight; ++i) {
      if (first + i * step >= slice.size) continue;
      const Unit* from = end_of(Direction::pack, first + i * step);
      WV_ON_GPU_ELSE(held[i] = *from, std::memcpy(&held[i], from, sizeof(Unit)));
    }
    WV_UNROLL
    for (std::uint32_t i = 0; i < kInFlight; ++i) {
      if (first + i * step >= slice.size) continue;
      Unit* to = end_of(Direction::unpack, first + i * step);
      WV_ON_GPU_ELSE(*to = held[i], std::memcpy(to, &held[i], sizeof(Unit)));
    }
  }
}

/// Thread `rank` of `threads` copies its share, in the widest units that the alignment allows.
template <Direction kDirection>
WV_HOST_DEVICE WV_INLINE void copy_slice(std::uint32_t rank, std::uint32_t threads,
                                         const Strided& memory, const Slice& slice) {
  detail::Word bits = memory.address | slice.packed | slice.offset | slice.size;
  if (memory.run != memory.size) bits |= memory.run;
  WV_UNROLL
  for (const std::int64_t stride : memory.strides) bits |= static_cast<detail::Word>(stride);
  if (bits % 8 == 0) {
    copy_units<kDirection, std::uint64_t>(rank, threads, memory, slice);
  } else if (bits % 4 == 0) {
    copy_units<kDirection, std::uint32_t>(rank, threads, memory, slice);
  } else {
    copy_units<kDirection, std::uint8_t>(rank, threads, memory, slice);
  }
}

}  // namespace wv::gpu
