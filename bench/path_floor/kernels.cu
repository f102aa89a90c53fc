// The skeleton's GPU side. It leaves out acquires and traps on a stall, so it is no model to copy.
#include <algorithm>

#include "kernels.hpp"

namespace wv::skeleton {
namespace {

constexpr int kThreads = 512;
constexpr int kWarps = kThreads / 32;
constexpr long long kStallCycles = 6'000'000'000;

struct Lanes {
  Lane at[kMaxQueues];
};

/// The last value read from a host word.
struct Seen {
  Word value;
  int polling;
};

__device__ void clear(Seen& seen) {
  seen.polling = 0;
  seen.value = 0;
}

__device__ void await(Word* word, std::uint64_t value, Seen& seen) {
  if (threadIdx.x % 32 == 0) {
    for (const long long start = clock64(); seen.value < value;) {
      if (atomicExch(&seen.polling, 1) == 0) {
        seen.value = *word;
        atomicExch(&seen.polling, 0);
      }
      if (clock64() - start > kStallCycles) __trap();
    }
  }
  __syncwarp();
}

/// Word `k` of the payloads of the run that starts with message `first`.
__device__ uint4* in_ring(const Lane& lane, char* ring, std::uint64_t first, int k) {
  const int words = lane.payload / 16;
  char* packet = ring + (first % kSlots + k / words) * lane.stride;
  return reinterpret_cast<uint4*>(packet + kHeader) + k % words;
}

__device__ void put(const Lane& lane, std::uint64_t first, Seen& sent) {
  const int run = lane.style.run;
  const int words = lane.payload / 16;
  const int me = threadIdx.x % 32;
  if (first >= kSlots) await(lane.sent, first + run - kSlots, sent);
  const uint4* source = static_cast<const uint4*>(lane.source) + first % kSpan * words;
#pragma unroll 8
  for (int k = me; k < run * words; k += 32) *in_ring(lane, lane.tx, first, k) = __ldg(source + k);
  __syncwarp();
  if (me < run) {
    __threadfence_system();
    lane.posted[first % kSlots + me] = first + me + 1;
  }
}

__device__ void take(const Lane& lane, std::uint64_t first, Seen& landed) {
  const int run = lane.style.run;
  const int words = lane.payload / 16;
  const int me = threadIdx.x % 32;
  await(lane.landed, first + run, landed);
  uint4* target = static_cast<uint4*>(lane.target) + first % kSpan * words;
  for (int base = me; base < run * words; base += 8 * 32) {
    uint4 held[8];  // All loads are in flight before the first store.
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int k = base + j * 32;
      if (k < run * words) held[j] = __ldcv(in_ring(lane, lane.rx, first, k));
    }
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int k = base + j * 32;
      if (k < run * words) target[k] = held[j];
    }
  }
  __syncwarp();
  if (me < run) lane.moved[first % kSlots + me] = first + me + 1;
}

/// Two blocks for each lane: the even one sends and the odd one receives.
__global__ void __launch_bounds__(kThreads) stream_writes(Lanes lanes, std::uint64_t count) {
  __shared__ Seen seen[kWarps];
  const Lane lane = lanes.at[blockIdx.x / 2];
  const int warp = threadIdx.x / 32;
  clear(seen[warp]);
  __syncthreads();
  Seen& mine = seen[lane.style.one_poller ? 0 : warp];
  for (std::uint64_t i = warp * lane.style.run; i < count; i += kWarps * lane.style.run) {
    if (blockIdx.x % 2 != 0) {
      take(lane, i, mine);
    } else {
      put(lane, i, mine);
    }
  }
}

__global__ void ping_pong(Lanes lanes, std::uint64_t count) {
  __shared__ Seen sent;
  __shared__ Seen landed;
  clear(sent);
  clear(landed);
  __syncwarp();
  for (std::uint64_t i = 0; i < count; ++i) {
    if (blockIdx.x == 0) {
      put(lanes.at[0], i, sent);
      take(lanes.at[1], i, landed);
    } else {
      take(lanes.at[0], i, landed);
      put(lanes.at[1], i, sent);
    }
  }
}

Lanes by_value(std::span<const Lane> lanes) {
  Lanes copy;
  std::copy(lanes.begin(), lanes.end(), copy.at);
  return copy;
}

}  // namespace

void launch_ping_pong(std::span<const Lane> lanes, std::uint64_t count) {
  ping_pong<<<2, 32>>>(by_value(lanes), count);
}

void launch_writes(std::span<const Lane> lanes, std::uint64_t count) {
  stream_writes<<<2 * lanes.size(), kThreads>>>(by_value(lanes), count);
}

}  // namespace wv::skeleton
