// Building a `gpu::Strided` from the loops of a datatype, and copying to and from one on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "gpu/strided.hpp"

namespace wv::mpi {

/// `count` copies of `inner`, `stride` bytes apart, with loops merged where they can be. Throws
/// `Error` if that takes too many loops or bytes.
gpu::Strided repeat(gpu::Strided inner, std::uint64_t count, std::int64_t stride);

/// From the lowest byte to just past the highest.
struct Bounds {
  std::uint64_t begin = 0;
  std::uint64_t size = 0;
};
Bounds bounds_of(const gpu::Strided& memory);

/// Whether one that a peer sent is sound, and stays within `size` bytes from address zero.
bool lies_within(const gpu::Strided& memory, std::uint64_t size);

// `offset` counts packed bytes.
void gather(std::span<std::byte> to, const gpu::Strided& from, std::uint32_t offset);
void scatter(const gpu::Strided& to, std::uint32_t offset, std::span<const std::byte> from);

}  // namespace wv::mpi
