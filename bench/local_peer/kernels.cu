#include <cooperative_groups.h>

#include <cuda/atomic>

#include "local_peer/kernels.hpp"

namespace {

namespace cg = cooperative_groups;
using wv::Status;

constexpr unsigned kBulkThreads = 256;

template <Rally kRally>
struct Player {
  static constexpr bool kOrdered = kRally == Rally::bare_gpu || kRally == Rally::bare_system;
  static constexpr bool kBare = kOrdered || kRally == Rally::bare_relaxed;
  static constexpr bool kAlone = kBare || kRally == Rally::thread_word;
  static constexpr auto kScope =
      kRally == Rally::bare_gpu ? cuda::thread_scope_device : cuda::thread_scope_system;
  using SharedWord = cuda::atomic_ref<std::uint64_t, kScope>;

  __device__ __forceinline__ auto scope() const {
    if constexpr (kAlone) {
      return wv::Thread();
    } else {
      return warp;
    }
  }

  __device__ __forceinline__ Status await(std::uint64_t round) const {
    if constexpr (!kBare) return court.queue.wait(scope(), wv::Signal(court.own), round);
    const SharedWord word(*court.own.data<std::uint64_t>());
    for (int looks = 0; looks < 50'000'000; ++looks) {
      if (word.load(kOrdered ? cuda::memory_order_acquire : cuda::memory_order_relaxed) >= round) {
        return Status::ok;
      }
    }
    return Status::timeout;
  }

  __device__ __forceinline__ Status hit(std::uint64_t round) const {
    const wv::RemoteSignal signal(court.theirs);
    if constexpr (kBare) {
      SharedWord(*court.mapped)
          .store(round, kOrdered ? cuda::memory_order_release : cuda::memory_order_relaxed);
      return Status::ok;
    } else if constexpr (kRally == Rally::word || kRally == Rally::thread_word) {
      return court.queue.write_inline(scope(), court.theirs, &round, sizeof round).status;
    } else if constexpr (kRally == Rally::signal) {
      return court.queue.signal(warp, wv::then_add(signal, 1)).status;
    } else {
      return court.queue
          .write(warp, court.theirs.subspan(128), court.own.subspan(64, 64),
                 wv::then_set(signal, round))
          .status;
    }
  }

  const Court& court;
  cg::thread_block_tile<32> warp;
};

template <Rally kRally>
__global__ void __launch_bounds__(32) play(const __grid_constant__ Court court) {
  const Player<kRally> player{court, cg::tiled_partition<32>(cg::this_thread_block())};
  if (Player<kRally>::kAlone && threadIdx.x != 0) return;
  Status status = Status::ok;
  std::uint64_t start = 0;
#pragma unroll 1
  for (std::uint64_t round = 1; round <= Court::kWarmUp + Court::kRounds; ++round) {
    status = player.await(court.serves ? round - 1 : round);
    if (status == Status::ok) status = player.hit(round);
    if (status != Status::ok) break;
    if (round == Court::kWarmUp) start = wv::detail::nanoseconds_now();
  }
  const auto took = static_cast<double>(wv::detail::nanoseconds_now() - start);
  if (threadIdx.x == 0) *court.outcome = {status, took / (2 * Court::kRounds)};
}

__global__ void __launch_bounds__(kBulkThreads, 3)
    write_slices(wv::DeviceQueue queue, wv::RemoteSpan to, wv::Span from, std::uint64_t slice) {
  const std::uint64_t offset = blockIdx.x * slice;
  queue.write(cg::this_thread_block(), to.subspan(offset),
              from.subspan(offset, min(slice, from.size() - offset)));
}

}  // namespace

void launch_rally(cudaStream_t stream, Rally rally, const Court& court) {
  constexpr void (*kKernels[])(Court) = {
      play<Rally::bare_relaxed>, play<Rally::bare_gpu>, play<Rally::bare_system>, play<Rally::word>,
      play<Rally::signal>,       play<Rally::message>,  play<Rally::thread_word>};
  kKernels[static_cast<int>(rally)]<<<1, 32, 0, stream>>>(court);
}

void launch_bulk_write(cudaStream_t stream, wv::DeviceQueue queue, wv::RemoteSpan to,
                       wv::Span from) {
  const std::uint64_t slice = from.size() <= 8 << 20 ? 32 << 10 : 64 << 10;
  const auto blocks = static_cast<unsigned>((from.size() + slice - 1) / slice);
  write_slices<<<blocks, kBulkThreads, 0, stream>>>(queue, to, from, slice);
}
