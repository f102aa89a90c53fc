// A sequence as a kernel gets it: by value, in its arguments, so that a graph can keep it.
#pragma once

#include <cstdint>

#include "warpverbs/detail/descriptor.hpp"
#include "warpverbs/detail/layout.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): kernels cannot call the members of std::array.
namespace wv::gpu {

enum class StepKind : std::uint8_t {
  post,
  receive,
  long_post,  ///< Becomes a `LongStep`.
  set,
  add,
  inherit,  ///< Fails like a wait if the queue has failed, as it has after a failed launch.
  wait_signal,
  consume,
  wait_all,
  wait_receives,
  wait_receive,
};

/// Posts to one queue that follow each other form a *run*, which takes its slots together.
struct Step {
  static constexpr std::uint8_t kWholeGroup = 0xff;

  StepKind kind = StepKind::post;
  std::uint8_t queue = 0;
  std::uint8_t cells = 1;       ///< The step, and those after it that hold its inline bytes.
  std::uint8_t run_cells = 0;   ///< In the first of a run.
  std::uint8_t warp = 0;        ///< In the first of a run: who posts it, or `kWholeGroup`.
  bool joins = true;            ///< No run beside this one follows.
  std::uint16_t run_slots = 0;  ///< In the first of a run.

  /// Of a post or a receive. A staged write may be longer than a slot, and then takes several.
  detail::Descriptor descriptor;

  // Other steps keep their arguments in its words.
  WV_HOST_DEVICE detail::Word word() const { return descriptor.signal_address; }
  WV_HOST_DEVICE detail::Word value() const { return descriptor.signal_value; }
  WV_HOST_DEVICE detail::Word timeout() const { return descriptor.operand; }
  WV_HOST_DEVICE detail::Word result() const { return descriptor.compare; }
};

WV_HOST_DEVICE constexpr std::uint32_t slots_for(const detail::Descriptor& descriptor) {
  return descriptor.carriage == detail::Carriage::staged
             ? (descriptor.size + detail::kBufferPayload - 1) / detail::kBufferPayload
             : 1;
}

/// The most lanes that the other warps of a waiting block poll.
inline constexpr std::uint32_t kMostHomes = 4;

template <std::uint32_t kQueueRoom, std::uint32_t kStepRoom, std::uint32_t kWarpCount>
struct Steps {
  static constexpr std::uint32_t kQueues = kQueueRoom;
  static constexpr std::uint32_t kCells = kStepRoom;
  static constexpr std::uint32_t kWarps = kWarpCount;

  std::uint8_t queue_count = 0;
  std::uint8_t cell_count = 0;
  std::uint8_t home_count = 0;
  std::uint8_t homes[kMostHomes]{};  ///< Queues, each on another lane.
  detail::QueueHandle queues[kQueues];
  Step cells[kCells];
};

/// One warp starts and ends a microsecond sooner than a block, and is enough for short messages.
using NarrowSteps = Steps<2, 6, 1>;
using WideSteps = Steps<12, 32, 8>;
static_assert(sizeof(WideSteps) <= 4096, "the limit on a kernel's arguments");

/// A write or read of mapped memory that has a launch of its own, with a block for each slice.
struct LongStep {
  static constexpr std::uint32_t kThreads = 256;
  static constexpr std::uint32_t kLeastSlice = 32U << 10;  ///< What a block has in flight.
  /// With more blocks than a GPU runs at once, slices of twice that size are quicker.
  static constexpr std::uint32_t kMostShortSlices = 256;
  /// Up to here, one more launch costs more than it saves.
  static constexpr std::uint32_t kLongerThan = 128U << 10;

  detail::QueueHandle queue;
  detail::Descriptor descriptor;  ///< By reference, and with no signal.
  std::uint32_t slice = 0;
};

}  // namespace wv::gpu
// NOLINTEND(*-avoid-c-arrays)
