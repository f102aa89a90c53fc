// What a kernel posts: one operation in 128 bytes, small payloads included.
#pragma once

#include <cstdint>

#include "warpverbs/detail/layout.hpp"
#include "warpverbs/operation.hpp"

namespace wv::detail {

enum class DescriptorKind : std::uint8_t {
  operation,
  receive,
  refused,  ///< Fails the queue, in its turn, with the status in `immediate`.
  gate,     ///< Stands before a batch of `size` slots, and is written after them.
};

/// Where the local bytes are.
enum class Carriage : std::uint8_t {
  reference,  ///< Still in the caller's region.
  embedded,   ///< In the descriptor.
  staged,     ///< In the slot's payload buffer.
};

inline constexpr std::uint32_t kEmbeddedWords = 8;
inline constexpr std::uint32_t kFirstEmbeddedWord = 8;

struct Descriptor {
  DescriptorKind kind = DescriptorKind::operation;
  OperationKind operation = OperationKind::write;
  Carriage carriage = Carriage::reference;
  SignalAction signal_action = SignalAction::none;
  bool has_immediate = false;
  bool fence = false;
  bool bounds_known = false;
  bool is_inline = false;        ///< The local bytes belong to no region.
  bool discards_result = false;  ///< An atomic with no place for the old value.
  bool from_stream = false;
  std::uint32_t ticket = 0;  ///< The low bits, counted from 0.
  std::uint32_t queue = 0;
  std::uint32_t size = 0;
  std::uint32_t immediate = 0;
  std::uint32_t local_key = 0;
  std::uint32_t remote_key = 0;
  std::uint32_t signal_key = 0;
  Word local_address = 0;
  Word remote_address = 0;
  Word signal_address = 0;
  Word signal_value = 0;
  Word operand = 0;  ///< Shares its words with an embedded payload, as does `compare`.
  Word compare = 0;
};

WV_HOST_DEVICE constexpr Descriptor refusal(Status status) {
  Descriptor descriptor;
  descriptor.kind = DescriptorKind::refused;
  descriptor.immediate = static_cast<std::uint32_t>(status);
  return descriptor;
}

WV_HOST_DEVICE constexpr Status refusal_in(const Descriptor& descriptor) {
  return descriptor.kind == DescriptorKind::refused ? static_cast<Status>(descriptor.immediate)
                                                    : Status::ok;
}

/// By reference, or a refusal if the operation is bad or has over `inline_limit` inline bytes.
WV_HOST_DEVICE constexpr Descriptor describe_operation(const Operation& operation,
                                                       std::uint32_t inline_limit) {
  if (const Status status = operation.check(); status != Status::ok) return refusal(status);
  if (operation.is_inline && operation.size() > inline_limit) return refusal(Status::too_large);
  Descriptor descriptor;
  descriptor.operation = operation.kind;
  descriptor.signal_action = operation.extras.signal_action;
  descriptor.has_immediate = operation.extras.has_immediate;
  descriptor.fence = operation.extras.fence;
  descriptor.bounds_known = operation.remote.bounds_known();
  descriptor.is_inline = operation.is_inline;
  descriptor.discards_result = operation.is_atomic() && operation.local.size() == 0;
  descriptor.size = static_cast<std::uint32_t>(operation.size());
  descriptor.immediate = operation.extras.immediate;
  descriptor.local_key = operation.local.key();
  descriptor.remote_key = operation.remote.key();
  descriptor.signal_key = operation.extras.signal.word.key();
  descriptor.local_address = operation.local.address();
  descriptor.remote_address = operation.remote.address();
  descriptor.signal_address = operation.extras.signal.word.address();
  descriptor.signal_value = operation.extras.signal_value;
  descriptor.operand = operation.operand;
  descriptor.compare = operation.compare;
  return descriptor;
}

/// A receive with a bad buffer keeps its kind, and has the status in `immediate`.
WV_HOST_DEVICE constexpr Descriptor describe_receive(const Span& to) {
  Descriptor descriptor = refusal(to.valid() ? Status::ok : Status::out_of_range);
  descriptor.kind = DescriptorKind::receive;
  descriptor.size =
      static_cast<std::uint32_t>(to.size() < kMaxMessageSize ? to.size() : kMaxMessageSize);
  descriptor.local_key = to.key();
  descriptor.local_address = to.address();
  return descriptor;
}

WV_HOST_DEVICE constexpr Word join(std::uint32_t high, std::uint32_t low) {
  return Word{high} << 32 | low;
}
WV_HOST_DEVICE constexpr std::uint32_t high_half(Word word) {
  return static_cast<std::uint32_t>(word >> 32);
}
WV_HOST_DEVICE constexpr std::uint32_t low_half(Word word) {
  return static_cast<std::uint32_t>(word);
}

WV_HOST_DEVICE inline DescriptorEntry encode(const Descriptor& from) {
  using U = std::uint32_t;
  const U form = U(from.kind) | U(from.operation) << 2 | U(from.carriage) << 5 |
                 U(from.signal_action) << 7 | U(from.has_immediate) << 9 | U(from.fence) << 10 |
                 U(from.bounds_known) << 11 | U(from.is_inline) << 12 |
                 U(from.discards_result) << 13 | U(from.from_stream) << 14;
  return {{join(form, from.ticket), join(from.queue, from.size),
           join(from.immediate, from.remote_key), join(from.local_key, from.signal_key),
           from.local_address, from.remote_address, from.signal_address, from.signal_value,
           from.operand, from.compare}};
}

/// In place, since copying what was just written in small pieces stalls a CPU.
inline void decode(const DescriptorEntry& entry, Descriptor& to) {
  const Word* words = entry.words;
  const auto field = [form = high_half(words[0])](unsigned shift, unsigned bits) {
    return form >> shift & ((1U << bits) - 1);
  };
  to.kind = static_cast<DescriptorKind>(field(0, 2));
  to.operation = static_cast<OperationKind>(field(2, 3));
  to.carriage = static_cast<Carriage>(field(5, 2));
  to.signal_action = static_cast<SignalAction>(field(7, 2));
  to.has_immediate = field(9, 1) != 0;
  to.fence = field(10, 1) != 0;
  to.bounds_known = field(11, 1) != 0;
  to.is_inline = field(12, 1) != 0;
  to.discards_result = field(13, 1) != 0;
  to.from_stream = field(14, 1) != 0;
  to.ticket = low_half(words[0]);
  to.queue = high_half(words[1]);
  to.size = low_half(words[1]);
  to.immediate = high_half(words[2]);
  to.remote_key = low_half(words[2]);
  to.local_key = high_half(words[3]);
  to.signal_key = low_half(words[3]);
  to.local_address = words[4];
  to.remote_address = words[5];
  to.signal_address = words[6];
  to.signal_value = words[7];
  to.operand = words[8];
  to.compare = words[9];
}

}  // namespace wv::detail
