#pragma once

#include <cstdint>

namespace wv {

/// How an operation or a wait ended. After `ok`, `pending`, `timeout`, `expired` and `interrupted`
/// the queue is still usable. A failed operation fails its queue: those before it complete, and it
/// and all later ones report its status, so that a signal never arrives without the data before it.
enum class Status : std::uint8_t {
  ok = 0,
  pending = 1,
  timeout = 2,
  expired = 3,
  peer_dead = 4,
  peer_slow = 5,
  remote_access_error = 6,
  remote_invalid_request = 7,
  remote_operation_error = 8,
  local_access_error = 9,
  receive_too_small = 10,
  out_of_range = 11,
  misaligned = 12,
  too_large = 13,
  invalid_argument = 14,
  not_connected = 15,
  bad_response = 16,
  refused_request = 17,
  gpu_stalled = 18,
  queue_stuck = 19,
  completion_overflow = 20,
  flushed = 21,
  closed = 22,
  stream_timeout = 23,
  stream_aborted = 24,
  collective_timeout = 25,
  collective_mismatch = 26,
  collective_aborted = 27,
  counter_failed = 28,
  cancelled = 29,
  deferred_full = 30,
  device_error = 31,
  interrupted = 32,
};

/// The enumerator's name, such as "peer_dead".
const char* to_string(Status status) noexcept;

/// One sentence with the cause and, where there is one, the remedy.
const char* describe(Status status) noexcept;

}  // namespace wv
