// Scopes, reduced to what the rings need. A *team* is up to 32 threads of one warp, which can vote
// and exchange words. A *group* is a team, or a block of them whose first team leads.
#pragma once

#include <cstdint>

#include "warpverbs/detail/annotations.hpp"
#include "warpverbs/detail/ordering.hpp"

#ifdef __CUDACC__
#include <cooperative_groups.h>
#endif

namespace wv {

/// The scope of one thread.
struct Thread {};

namespace detail {

WV_HOST_DEVICE inline std::uint32_t count_bits(std::uint32_t bits) {
  return static_cast<std::uint32_t>(WV_ON_GPU_ELSE(__popc(bits), __builtin_popcount(bits)));
}

/// The index of the lowest set bit; there must be one.
WV_HOST_DEVICE inline std::uint32_t lowest_bit(Word bits) {
  return static_cast<std::uint32_t>(
      WV_ON_GPU_ELSE(__ffsll(static_cast<long long>(bits)) - 1, __builtin_ctzll(bits)));
}

/// Only teams of several threads need it, and those exist only on a GPU.
WV_HOST_DEVICE inline std::uint32_t reversed(std::uint32_t bits) {
  return WV_ON_GPU_ELSE(__brev(bits), bits << 31);
}

/// It differs between most of the threads that run at one time.
WV_HOST_DEVICE inline std::uint32_t thread_number() {
  return WV_ON_GPU_ELSE(blockIdx.x * 1024 + threadIdx.x, 0);
}

/// The same value, of which the GPU's compiler then knows nothing.
WV_HOST_DEVICE inline std::uint32_t disguised(std::uint32_t value) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(value));
#endif
  return value;
}

WV_HOST_DEVICE constexpr std::uint32_t low_bits(std::uint32_t count) {
  return count >= 32 ? ~0U : (1U << count) - 1;
}

// NOLINTBEGIN(readability-convert-member-functions-to-static): groups share one interface.
struct Solo {
  static constexpr bool kIsBlock = false;
  static constexpr std::uint32_t kCopiesAtOnce = 1;
  WV_HOST_DEVICE std::uint32_t rank() const { return 0; }
  WV_HOST_DEVICE std::uint32_t size() const { return 1; }
  WV_HOST_DEVICE void sync() const {}
  WV_HOST_DEVICE Word broadcast(Word value, std::uint32_t /*from*/ = 0) const { return value; }
  WV_HOST_DEVICE std::uint32_t ballot(bool vote) const { return vote ? 1 : 0; }
  WV_HOST_DEVICE Solo team() const { return {}; }
  WV_HOST_DEVICE bool leads() const { return true; }
  template <class T>
  WV_HOST_DEVICE T share(const T& value) const {
    return value;
  }
};
// NOLINTEND(readability-convert-member-functions-to-static)

WV_HOST_DEVICE inline Solo group_of(Thread /*scope*/) { return {}; }

#ifdef __CUDACC__

__device__ inline std::uint32_t lane_in_warp() {
  std::uint32_t lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

/// Neighbouring threads of one warp. A team that is all of its warp has a constant mask, which
/// makes each vote and exchange one instruction.
template <bool kWholeWarp>
class Lanes {
 public:
  static constexpr bool kIsBlock = false;
  /// Each takes 32 registers, which only the library's own kernels can spare.
  static constexpr std::uint32_t kCopiesAtOnce = 1;
  __device__ Lanes(std::uint32_t rank, std::uint32_t size) : rank_(rank), size_(size) {}

  __device__ std::uint32_t rank() const { return rank_; }
  __device__ std::uint32_t size() const { return size_; }
  __device__ void sync() const { __syncwarp(mask()); }
  __device__ Word broadcast(Word value, std::uint32_t from = 0) const {
    return __shfl_sync(mask(), static_cast<unsigned long long>(value), first() + from);
  }
  __device__ std::uint32_t ballot(bool vote) const {
    return (__ballot_sync(mask(), vote) & mask()) >> first();
  }
  __device__ Lanes team() const { return *this; }
  __device__ bool leads() const { return true; }

  /// Gives the whole group a value that its leading team agrees on, and synchronises it.
  template <class T>
  __device__ T share(const T& value) const {
    sync();
    return value;
  }

 private:
  __device__ std::uint32_t first() const { return kWholeWarp ? 0 : lane_in_warp() - rank_; }
  __device__ std::uint32_t mask() const { return kWholeWarp ? ~0U : low_bits(size_) << first(); }

  std::uint32_t rank_;
  std::uint32_t size_;
};

struct Block {
  static constexpr bool kIsBlock = true;
  static constexpr std::uint32_t kCopiesAtOnce = 1;
  __device__ std::uint32_t rank() const {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  }
  __device__ std::uint32_t size() const { return blockDim.x * blockDim.y * blockDim.z; }
  __device__ void sync() const { __barrier_sync(0); }
  __device__ Lanes<true> team() const { return {rank() % 32, min(32U, size() - rank() / 32 * 32)}; }
  __device__ bool leads() const { return rank() < 32; }

  /// The one copy of a `__shared__` variable that all of the group uses.
  template <class T>
  __device__ T* common(T* variable) const {
    return variable;
  }

  template <class T>
  __device__ T share(const T& value) const {
    __shared__ WordPair room[(sizeof(T) + 15) / 16];
    if (rank() == 0) *reinterpret_cast<T*>(room) = value;
    sync();
    const T shared = *reinterpret_cast<const T*>(room);
    sync();
    return shared;
  }
};

__device__ inline Block group_of(const cooperative_groups::thread_block& /*scope*/) { return {}; }

template <unsigned kSize, class Parent>
__device__ auto group_of(const cooperative_groups::thread_block_tile<kSize, Parent>& tile) {
  static_assert(kSize <= 32, "a scope is a thread, a tile of up to 32 threads, or a block");
  if constexpr (kSize == 1) {
    return Solo();
  } else {
    return Lanes<kSize == 32>(tile.thread_rank(), kSize);
  }
}

#endif

}  // namespace detail
}  // namespace wv
