// How the NIC tells a waiter what a receive brought.
#pragma once

#include <cstdint>

#include "warpverbs/detail/descriptor.hpp"
#include "warpverbs/operation.hpp"

namespace wv::detail {

struct ReceiveResult {
  static constexpr Word kHasImmediate = 1;
  static constexpr Word kWasWrite = 2;
  Word size_and_immediate;
  Word flags;
};

/// Results are kept in a ring of twice the receive depth. A result is overwritten only by a receive
/// that could be posted after `depth` later ones had completed. So a reader that finds fewer than
/// that completed, after reading, has read its own.
WV_HOST_DEVICE constexpr Word result_count(std::uint32_t depth) { return Word{2} * depth; }
WV_HOST_DEVICE constexpr Word result_index(Word ticket, std::uint32_t depth) {
  return ticket % result_count(depth);
}

constexpr Word queue_state_size(std::uint32_t depth) {
  return sizeof(QueueState) + result_count(depth) * sizeof(ReceiveResult);
}

WV_HOST_DEVICE inline ReceiveResult* results_of(QueueState* state) {
  return reinterpret_cast<ReceiveResult*>(state + 1);
}

WV_HOST_DEVICE constexpr Received unpack(const ReceiveResult& result, Word ticket, Word completed,
                                         std::uint32_t depth) {
  Received received;
  if (completed >= ticket + depth) {
    received.status = Status::expired;
    return received;
  }
  received.size = high_half(result.size_and_immediate);
  received.immediate = low_half(result.size_and_immediate);
  received.has_immediate = (result.flags & ReceiveResult::kHasImmediate) != 0;
  received.was_write = (result.flags & ReceiveResult::kWasWrite) != 0;
  return received;
}

}  // namespace wv::detail
