// Offering GPU memory to another process or GPU of this host: CUDA IPC and peer access.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace wv::cuda {

/// Why memory has no IPC handle.
enum class Unshared : std::uint8_t { no, managed, pooled, mapped, several_allocations, refused };

/// The allocation behind a range. It travels between processes as plain bytes.
struct Allocation {
  std::uint64_t base = 0;
  std::uint64_t size = 0;
  std::array<char, 16> bus_id{};  ///< Of its GPU.
  std::array<std::byte, 64> handle{};
  Unshared unshared = Unshared::no;
};

/// An allocation as one GPU's kernels address it.
struct Mapping {
  std::uint64_t base = 0;
  bool is_far = false;  ///< On another GPU.
  bool has_atomics = true;
  /// Letting go waits for all running kernels, and holds up every launch meanwhile.
  std::shared_ptr<void> hold{};
};

/// The cause and the remedy.
const char* describe(Unshared why);

// These exist only in a build with CUDA.
Allocation export_allocation(int ordinal, std::uint64_t address, std::uint64_t size);
/// Throws an `Error` that says why it cannot.
Mapping map_allocation(int ordinal, const Allocation& allocation, bool same_process);

}  // namespace wv::cuda
