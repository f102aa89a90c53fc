// Work requests and their completions.
#pragma once

#include <cstdint>
#include <span>

#include "base/ring.hpp"
#include "warpverbs/status.hpp"
#include "wire/packet.hpp"

namespace wv::memory {
struct Binding;
}

namespace wv::transport {

/// A packet's place in the stream of requests. Unlike its sequence number it never wraps, so any
/// number of the longest messages can be queued.
using Position = std::uint64_t;

struct Segment {
  std::uint64_t address = 0;
  std::uint32_t size = 0;
  std::uint32_t key = 0;
};

/// The local side of a request. The poster keeps the list alive until the request completes.
struct Buffers {
  std::span<const Segment> segments;  ///< At most `kMaxSegments`.
  bool is_inline = false;             ///< Host bytes that the poster holds; no key is checked.

  std::uint64_t size() const {
    std::uint64_t total = 0;
    for (const Segment& segment : segments) total += segment.size;
    return total;
  }
};

enum class Verb : std::uint8_t {
  send,
  write,
  read,
  fetch_add,
  compare_swap,
  atomic_write,  ///< Stores the bytes of `operand`, and has no local buffer.
  // These two send nothing. They wait for the requests before them, and hold up those behind.
  bind,
  invalidate,  ///< The window whose key is `immediate`.
};

constexpr bool supports(wire::Service service, Verb verb) {
  if (service == wire::Service::reliable || verb == Verb::send) return true;
  return service == wire::Service::unreliable && (verb == Verb::write || verb >= Verb::bind);
}

/// A datagram whose queue key has this bit carries its own queue pair's key instead.
inline constexpr std::uint32_t kControlledKeyBit = 1U << 31;

struct SendRequest {
  std::uint64_t id = 0;
  Verb verb = Verb::write;
  bool signalled = true;  ///< Otherwise it leaves a completion only if it fails.
  bool fence = false;
  bool has_immediate = false;
  /// A plain write goes as single-packet writes, which are all one size and so batch well. The
  /// responder can then no longer refuse it whole: the poster must know that it is in bounds.
  bool split = false;
  Status refusal = Status::ok;  ///< Otherwise the request only fails, in its turn, with this.
  bool solicited = false;
  bool invalidates = false;  ///< A reliable send that invalidates the peer's key in `immediate`.
  /// The poster is slow to answer the peer, so acknowledgements do not wait to ride behind it.
  bool unhurried = false;
  /// A write of one packet whose last word is a signal, for our own responder to store last.
  bool ends_in_signal = false;
  std::uint32_t immediate = 0;
  Buffers local{};                   ///< For an atomic, 8 bytes or none.
  std::uint64_t remote_address = 0;  ///< For a datagram, whatever `PacketSink::aim` understands.
  std::uint32_t remote_key = 0;      ///< For a datagram, the queue key.
  std::uint32_t remote_queue = 0;    ///< For a datagram.
  std::uint64_t operand = 0;
  std::uint64_t compare = 0;
  const memory::Binding* binding = nullptr;  ///< For a bind. Kept alive like the list.
};

/// Plain writes of one size to one key, of a packet each, which complete or fail together. The
/// poster holds the payloads in host memory, and keeps `cars` alive until then.
struct TrainRequest {
  std::uint64_t id = 0;
  bool signalled = true;
  bool unhurried = false;
  std::uint32_t size = 0;
  std::uint32_t remote_key = 0;
  std::span<const wire::Car> cars;
};

struct ReceiveRequest {
  std::uint64_t id = 0;
  Buffers local{};
};

/// The statuses, and the `IBV_WC_` status for each:
///
///     ok, flushed              SUCCESS, WR_FLUSH_ERR
///     peer_dead, peer_slow     RETRY_EXC_ERR, RNR_RETRY_EXC_ERR
///     remote_access_error      REM_ACCESS_ERR, also for the receive of a refused write
///     remote_invalid_request   REM_INV_REQ_ERR, also for a receive with a bad invalidate
///     remote_operation_error   REM_OP_ERR
///     bad_response             BAD_RESP_ERR
///     local_access_error       LOC_PROT_ERR; for a receive, LOC_QP_OP_ERR
///     too_large                LOC_LEN_ERR
///     receive_too_small        LOC_LEN_ERR
///     invalid_argument         LOC_QP_OP_ERR; for a bind, MW_BIND_ERR
struct Completion {
  std::uint64_t id = 0;
  Status status = Status::ok;
  bool is_receive = false;
  bool has_immediate = false;
  bool was_write = false;
  bool solicited = false;
  bool invalidated = false;  ///< The send invalidated the key in `immediate`.
  Verb verb = Verb::send;    ///< Unless it is a receive.
  std::uint32_t immediate = 0;
  std::uint32_t size = 0;          ///< That of a received datagram includes its routing header.
  std::uint32_t source_queue = 0;  ///< Of a received datagram.
};

class CompletionQueue {
 public:
  explicit CompletionQueue(std::size_t capacity) : entries_(capacity) {}

  /// A full queue loses the completion and stays overflowed, which fails its queue pairs.
  void push(const Completion& completion) {
    overflowed_ = overflowed_ || entries_.room() == 0;
    if (!overflowed_) entries_.push(completion);
  }

  bool poll(Completion& completion) {
    if (entries_.empty()) return false;
    completion = entries_.front();
    entries_.pop();
    return true;
  }

  bool overflowed() const { return overflowed_; }

 private:
  base::Ring<Completion> entries_;
  bool overflowed_ = false;
};

}  // namespace wv::transport
