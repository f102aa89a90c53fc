// The operations, as values. `Queue` and `DeviceQueue` have a method for each; build them here to
// fill a batch. Everything in this header works on the CPU and in a kernel.
#pragma once

#include <cstdint>

#include "warpverbs/detail/annotations.hpp"
#include "warpverbs/limits.hpp"
#include "warpverbs/span.hpp"
#include "warpverbs/status.hpp"

namespace wv {

enum class SignalAction : std::uint8_t { none, add, set };

/// Additions to an operation. Combine them with `|`: `then_add(ready, 1) | fenced()`.
struct Extras {
  RemoteSignal signal;
  std::uint64_t signal_value = 0;
  std::uint32_t immediate = 0;
  SignalAction signal_action = SignalAction::none;
  bool has_immediate = false;
  bool fence = false;
  bool conflicting = false;  ///< Two signals or two immediates were combined.
};

/// Adds to the peer's signal once this operation, and all before it on the queue, took effect.
WV_HOST_DEVICE constexpr Extras then_add(RemoteSignal signal, std::uint64_t value) {
  Extras extras;
  extras.signal = signal;
  extras.signal_value = value;
  extras.signal_action = SignalAction::add;
  return extras;
}

/// Like `then_add`, but stores the value. Cheaper, for a signal that only one queue advances.
WV_HOST_DEVICE constexpr Extras then_set(RemoteSignal signal, std::uint64_t value) {
  Extras extras = then_add(signal, value);
  extras.signal_action = SignalAction::set;
  return extras;
}

/// Hands 32 bits to the peer's next receive. For a send, or a write, which then uses up a receive.
WV_HOST_DEVICE constexpr Extras with_immediate(std::uint32_t value) {
  Extras extras;
  extras.immediate = value;
  extras.has_immediate = true;
  return extras;
}

/// Holds this operation back until the reads and atomics before it on the queue have completed.
WV_HOST_DEVICE constexpr Extras fenced() {
  Extras extras;
  extras.fence = true;
  return extras;
}

WV_HOST_DEVICE constexpr Extras operator|(const Extras& left, const Extras& right) {
  const bool left_signals = left.signal_action != SignalAction::none;
  const bool right_signals = right.signal_action != SignalAction::none;
  Extras both = left_signals ? left : right;
  both.immediate = left.has_immediate ? left.immediate : right.immediate;
  both.has_immediate = left.has_immediate || right.has_immediate;
  both.fence = left.fence || right.fence;
  both.conflicting = left.conflicting || right.conflicting || (left_signals && right_signals) ||
                     (left.has_immediate && right.has_immediate);
  return both;
}

enum class OperationKind : std::uint8_t { write, read, send, fetch_add, compare_swap, signal };

/// One operation for a queue. Make it with the functions in `wv::op`.
struct Operation {
  OperationKind kind = OperationKind::write;
  bool is_inline = false;  ///< `local` is unregistered memory, copied before the post returns.
  Span local;
  RemoteSpan remote;
  std::uint64_t operand = 0;  ///< What an atomic adds or swaps in.
  std::uint64_t compare = 0;
  Extras extras;

  WV_HOST_DEVICE constexpr bool is_atomic() const {
    return kind == OperationKind::fetch_add || kind == OperationKind::compare_swap;
  }

  /// The bytes that travel. The source of an operation decides; its target may be longer.
  WV_HOST_DEVICE constexpr std::uint64_t size() const {
    if (is_atomic()) return 8;
    return kind == OperationKind::read ? remote.size() : local.size();
  }

  /// Whatever is wrong with it that can be seen without the NIC.
  WV_HOST_DEVICE constexpr Status check() const {
    if (!local.valid() || !remote.valid()) return Status::out_of_range;
    if (size() > kMaxMessageSize) return Status::too_large;
    if (kind != OperationKind::send && remote.size() < size()) return Status::out_of_range;
    const bool discards_result = is_atomic() && local.size() == 0;
    if (!discards_result && local.size() < size()) return Status::out_of_range;
    if (is_atomic() && remote.address() % 8 != 0) return Status::misaligned;
    return check_extras();
  }

 private:
  WV_HOST_DEVICE constexpr Status check_extras() const {
    const bool carries_data = kind == OperationKind::write || kind == OperationKind::send;
    if (extras.conflicting || ((extras.has_immediate || is_inline) && !carries_data)) {
      return Status::invalid_argument;
    }
    if (extras.signal_action == SignalAction::none) {
      return kind == OperationKind::signal ? Status::invalid_argument : Status::ok;
    }
    if (extras.signal.word.size() != 8) return Status::out_of_range;
    return extras.signal.word.address() % 8 == 0 ? Status::ok : Status::misaligned;
  }
};

namespace detail {

WV_HOST_DEVICE constexpr Operation make_operation(OperationKind kind, Span local, RemoteSpan remote,
                                                  const Extras& extras) {
  Operation operation;
  operation.kind = kind;
  operation.local = local;
  operation.remote = remote;
  operation.extras = extras;
  return operation;
}

WV_HOST_DEVICE inline Operation make_inline(OperationKind kind, const void* data,
                                            std::uint64_t size, RemoteSpan remote,
                                            const Extras& extras) {
  Span local(reinterpret_cast<std::uint64_t>(data), size, 0, MemoryKind::host);
  if (data == nullptr && size != 0) local = Span().subspan(0, size);  // Invalid, so refused.
  Operation operation = make_operation(kind, local, remote, extras);
  operation.is_inline = true;
  return operation;
}

}  // namespace detail

/// Targets come before sources, as in `memcpy`. A registered source must stay unchanged, and a
/// local target unread, until the operation has completed.
namespace op {

/// Copies all of `from` to the start of `to`.
WV_HOST_DEVICE constexpr Operation write(RemoteSpan to, Span from, const Extras& extras = {}) {
  return detail::make_operation(OperationKind::write, from, to, extras);
}

/// A write from unregistered memory (registers and shared memory too), free again at once.
WV_HOST_DEVICE inline Operation write_inline(RemoteSpan to, const void* from, std::uint64_t size,
                                             const Extras& extras = {}) {
  return detail::make_inline(OperationKind::write, from, size, to, extras);
}

/// Copies all of `from` to the start of `to`.
WV_HOST_DEVICE constexpr Operation read(Span to, RemoteSpan from, const Extras& extras = {}) {
  return detail::make_operation(OperationKind::read, to, from, extras);
}

/// Delivers `from` into the peer's oldest receive, and waits for one if there is none yet.
WV_HOST_DEVICE constexpr Operation send(Span from, const Extras& extras = {}) {
  return detail::make_operation(OperationKind::send, from, {}, extras);
}

/// A send from unregistered memory, free again at once.
WV_HOST_DEVICE inline Operation send_inline(const void* from, std::uint64_t size,
                                            const Extras& extras = {}) {
  return detail::make_inline(OperationKind::send, from, size, {}, extras);
}

/// Adds to the aligned 64-bit word at the start of `word`. Its old value goes to the first 8 bytes
/// of `old_value`, or nowhere if that span is empty.
WV_HOST_DEVICE constexpr Operation fetch_add(Span old_value, RemoteSpan word, std::uint64_t add,
                                             const Extras& extras = {}) {
  Operation operation = detail::make_operation(OperationKind::fetch_add, old_value, word, extras);
  operation.operand = add;
  return operation;
}

/// Stores `desired` in the word if it holds `expected`. The old value goes as for `fetch_add`.
WV_HOST_DEVICE constexpr Operation compare_swap(Span old_value, RemoteSpan word,
                                                std::uint64_t expected, std::uint64_t desired,
                                                const Extras& extras = {}) {
  Operation operation = fetch_add(old_value, word, desired, extras);
  operation.kind = OperationKind::compare_swap;
  operation.compare = expected;
  return operation;
}

/// A signal with no data of its own: `signal(then_add(ready, 1))`.
WV_HOST_DEVICE constexpr Operation signal(const Extras& extras) {
  return detail::make_operation(OperationKind::signal, {}, {}, extras);
}

}  // namespace op

/// Names a posted operation, for a wait on the `Queue` or `DeviceQueue` that gave it. Operations
/// complete in order, so a ticket also stands for all before it. It may be dropped: a failure is
/// reported again by every later wait for a completion.
struct Ticket {
  std::uint64_t number = 0;    ///< Counts from 1. The default ticket is always complete.
  Status status = Status::ok;  ///< Not `ok` when the failure was already known at the post.
  std::uint32_t issuer = 0;    ///< A wait on any other gives `Status::invalid_argument`.
};

/// Names a posted receive.
struct ReceiveTicket {
  std::uint64_t number = 0;
  Status status = Status::ok;
  std::uint32_t issuer = 0;
};

namespace detail {

/// CPU threads and kernels count their tickets apart, so each is an issuer of its own.
WV_HOST_DEVICE constexpr std::uint32_t issuer_of(std::uint32_t queue, bool in_kernel) {
  return queue << 1 | (in_kernel ? 1U : 0U);
}

/// Why a wait for this ticket is over before it begins, or `ok`.
template <class AnyTicket>
WV_HOST_DEVICE constexpr Status check_ticket(const AnyTicket& ticket, std::uint32_t issuer) {
  return ticket.issuer == 0 || ticket.issuer == issuer ? ticket.status : Status::invalid_argument;
}

}  // namespace detail

/// What a receive brought. It can be asked for until `receive_depth` further receives have
/// completed; after that the status is `expired`.
struct Received {
  Status status = Status::ok;
  bool has_immediate = false;
  bool was_write = false;  ///< A write with an immediate used it up; its buffer is untouched.
  std::uint32_t immediate = 0;
  std::uint64_t size = 0;  ///< Bytes sent or written.
};

}  // namespace wv
