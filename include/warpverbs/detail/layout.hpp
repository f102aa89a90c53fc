// The memory that kernels and the NIC share. Its size is fixed for each lane, whatever the number
// of queues or the size of a transfer. docs/architecture.md shows how the parts work together.
#pragma once

#include <cstddef>
#include <cstdint>

#include "warpverbs/detail/annotations.hpp"
#include "warpverbs/detail/ordering.hpp"
#include "warpverbs/limits.hpp"
#include "warpverbs/status.hpp"
#include "warpverbs/wait_kind.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): kernels cannot call the members of std::array.
namespace wv::detail {

inline constexpr std::uint32_t kSlots = 2048;  ///< In the ring that kernels post to.
inline constexpr std::uint32_t kJobs = 4096;   ///< In the ring that the NIC posts to.
inline constexpr std::uint32_t kStagingBuffers = 1024;
inline constexpr std::uint32_t kInboundBytes = 8U << 20;
inline constexpr std::uint32_t kBufferPayload = kMaxDeviceInlineSize;

/// A payload starts at the offset that its GPU address has within 16 bytes, so that the GPU can
/// always copy it in whole vectors.
struct alignas(128) Buffer {
  std::byte bytes[kBufferPayload + 16];
};

/// A ring entry that needs no doorbell and no fence. The top bit of every word is the parity of
/// the ring's lap, so a reader can tell when all of it has arrived, in whatever order. The bits
/// that this displaces are kept in word 0, which leaves that word `64 - kWords` bits of its own.
template <std::uint32_t kWords>
struct alignas(kWords * 8) Entry {
  static constexpr Word kTop = Word{1} << 63;
  Word words[kWords];

  /// The top bit that entry `index` of a ring of `length` carries. Zeroed memory is never valid.
  WV_HOST_DEVICE static constexpr Word lap(Word index, std::uint32_t length) {
    return index / length % 2 == 0 ? kTop : 0;
  }

  WV_HOST_DEVICE void seal(Word lap) {
    WV_UNROLL
    for (std::uint32_t i = 1; i < kWords; ++i) {
      words[0] |= (words[i] & kTop) >> i;
      words[i] = (words[i] & ~kTop) | lap;
    }
    words[0] |= lap;
  }

  /// Copies `shared` and undoes `seal`. False if it has not all arrived.
  WV_HOST_DEVICE bool load(const Entry& shared, Word lap) {
#ifdef __CUDA_ARCH__
    WV_UNROLL
    for (std::uint32_t i = kWords; i > 0; i -= 2) {
      // The acquire goes last, so that all the loads cross the bus together.
      const WordPair pair = i == 2 ? acquire_pair(shared.words) : peek_pair(shared.words + i - 2);
      words[i - 2] = pair.low;
      words[i - 1] = pair.high;
    }
    return accept(lap);
#else
    const Word first = words[0] = acquire(shared.words);
    Word wrong = first ^ lap;
    WV_UNROLL
    for (std::uint32_t i = 1; i < kWords; ++i) {
      const Word bare = peek(shared.words + i) ^ lap;
      wrong |= bare;
      words[i] = bare | ((first << i) & kTop);
    }
    return (wrong & kTop) == 0;
#endif
  }

  /// As `load`, for words that have been copied already.
  WV_HOST_DEVICE bool accept(Word lap) {
    Word wrong = 0;
    WV_UNROLL
    for (const Word word : words) wrong |= word ^ lap;
    unseal();
    return (wrong & kTop) == 0;
  }

  /// What word `index`, above 0, was before it was sealed.
  WV_HOST_DEVICE static constexpr Word unsealed(Word word, Word first, std::uint32_t index) {
    return (word & ~kTop) | ((first << index) & kTop);
  }

  WV_HOST_DEVICE void unseal() {
    WV_UNROLL
    for (std::uint32_t i = 1; i < kWords; ++i) words[i] = unsealed(words[i], words[0], i);
  }

  WV_HOST_DEVICE void store(Entry& shared) const {
    WV_UNROLL
    for (std::uint32_t i = kWords; i > 0; i -= 2) {
      publish_pair(shared.words + i - 2, {words[i - 2], words[i - 1]});
    }
  }

#ifdef __CUDACC__
  /// `store` for all the threads of a warp at once, which spoils their words. Each eight transpose
  /// their entries, so that they can store one after another as whole lines.
  __device__ WV_INLINE void store_together(Entry* shared, std::uint32_t lane) {
    constexpr std::uint32_t kPairs = kWords / 2;
    WV_UNROLL
    for (std::uint32_t bit = 1; bit < kPairs; bit *= 2) {
      const bool upper = (lane & bit) != 0;
      WV_UNROLL
      for (std::uint32_t i = 0; i < kWords; ++i) {
        if ((i / 2 & bit) != 0) continue;
        const Word low = words[i];
        const Word high = words[i + 2 * bit];
        const Word other =
            __shfl_xor_sync(~0U, static_cast<unsigned long long>(upper ? low : high), bit);
        words[i] = upper ? other : low;
        words[i + 2 * bit] = upper ? high : other;
      }
    }
    WV_UNROLL
    for (std::uint32_t i = 0; i < kPairs; ++i) {
      auto* to = reinterpret_cast<Word*>(  // NOLINT(performance-no-int-to-ptr)
          __shfl_sync(~0U, reinterpret_cast<unsigned long long>(shared), i, kPairs));
      publish_pair(to + lane % kPairs * 2, {words[2 * i], words[2 * i + 1]});
    }
  }
#endif
};

using DescriptorEntry = Entry<16>;
using JobEntry = Entry<8>;

/// A lane's pinned memory.
struct LaneHost {
  alignas(128) Word released;  ///< CPU: slots before this may be written again.
  DescriptorEntry descriptors[kSlots];
  JobEntry jobs[kJobs];
  Word done[kJobs];  ///< GPU: at the first job of a finished run, the index after its last.
  Buffer payloads[kSlots];
  Buffer staging[kStagingBuffers];                ///< What jobs fetch from GPU memory.
  alignas(128) std::byte inbound[kInboundBytes];  ///< The socket fills it and jobs read it.
};

/// A copy in GPU memory of a rising pinned word. One waiter at a time crosses the bus to refresh
/// it, because every fence on the GPU crawls when many do.
struct alignas(16) Mirror {
  Word value;
  Word refreshing;
};

/// A lane's GPU memory. Words that different parties hammer have their own cache lines.
struct LaneState {
  alignas(128) Word gate;  ///< The next job to claim, above the `kGate*` bits.
  alignas(128) Word retired;
  LaneHost* host;
  alignas(128) Word reserved;
  alignas(128) Mirror released;
};
inline constexpr Word kGateLocked = 1;
inline constexpr Word kGateBacklog = 2;
inline constexpr std::uint32_t kGateShift = 2;

/// The pinned memory of one GPU in one process.
struct GpuHost {
  struct alignas(128) Lane {
    Word jobs_posted;
  };
  Lane lanes[kMaxLanesPerGpu];
};

/// The GPU memory of one GPU in one process: where any waiter finds every lane.
struct GpuState {
  alignas(128) Word attention;  ///< A bit for each lane that probably has unclaimed jobs.
  Word lane_count;
  Word mover_busy;  ///< When a mover last ran a job.
  alignas(128) GpuHost* host;
  LaneState lanes[kMaxLanesPerGpu];
};

struct WaitRecord {
  Word state;  ///< Zero, or a `wait_state`.
  Word wanted;
  Word seen;
  Word address;
  Word nanoseconds;
};

WV_HOST_DEVICE constexpr Word wait_state(WaitKind kind, Status status) {
  return Word{1} << 16 | static_cast<Word>(kind) << 8 | static_cast<Word>(status);
}

/// A queue's pinned memory. The CPU writes the first line and the GPU the second.
struct QueueHost {
  alignas(128) Word completed;  ///< See `completion_word`.
  Word progress;                ///< Changes whenever the peer takes another packet.
  Word receives_completed;      ///< Their results may still be on the way, as jobs.
  alignas(128) Word abandoned;  ///< A `Status` with which a kernel fails the queue.
  Word waiting;                 ///< Changes while kernels wait, so the NIC checks on the peer.
  WaitRecord current;
  WaitRecord failed;
};

/// Completed operations and the queue's failure in one rising word, so that one load shows both.
WV_HOST_DEVICE constexpr Word completion_word(Word completed, Status failure = Status::ok) {
  return completed << 8 | static_cast<Word>(failure);
}
WV_HOST_DEVICE constexpr Status failure_in(Word word) { return static_cast<Status>(word & 0xff); }

/// A queue's GPU memory. A ring of receive results follows it.
struct QueueState {
  alignas(128) Word posted;
  Word receives_posted;
  alignas(128) Mirror completed;
  Word received;   ///< Set by jobs, after the results.
  Word reporting;  ///< Set while one waiter owns `QueueHost::current`.
};

struct DirectTable;

struct QueueHandle {
  GpuState* gpu = nullptr;
  const GpuHost* gpu_host = nullptr;
  LaneHost* lane_host = nullptr;
  QueueHost* host = nullptr;
  QueueState* state = nullptr;
  std::uint64_t timeout = 0;  ///< Nanoseconds.
  /// Longer than the NIC takes to find a peer slow or dead, so that a post reports which.
  std::uint64_t room_timeout = 0;
  std::uint32_t lane = 0;  ///< In `gpu->lanes`.
  std::uint32_t number = 0;
  std::uint32_t depth = 0;
  std::uint32_t receive_depth = 0;
  DirectTable* direct = nullptr;  ///< Unless the queue is known not to take the local path.
};

}  // namespace wv::detail
// NOLINTEND(*-avoid-c-arrays)
