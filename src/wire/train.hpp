// A train is a run of write packets that differ only in their sequence numbers, which rise by one,
// their addresses and their payloads. On the wire it is just those packets. Each layer checks what
// they have in common once, which is most of the cost of a short one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "wire/byte_order.hpp"
#include "wire/packet.hpp"

namespace wv::wire {

/// The header bytes that the packets of a train share.
class TrainHeaders {
 public:
  TrainHeaders() = default;
  /// `packet` is a `write_only` or a `write_middle`, as it travels.
  explicit TrainHeaders(const std::byte* packet)
      : front_(load<std::uint64_t>(packet)),
        addressed_(static_cast<Opcode>(packet[0]) == Opcode::write_only),
        key_and_length_(addressed_ ? load<std::uint64_t>(packet + kKeyOffset) : 0) {}

  std::size_t size() const { return addressed_ ? kKeyOffset + 8 : kBaseHeaderSize; }

  /// Writes those of a packet that asks for no acknowledgement.
  void write(std::byte* to, Psn psn, std::uint64_t address) const {
    store(to, front_);
    store(to + kPsnOffset, psn.value());
    if (!addressed_) return;
    store(to + kBaseHeaderSize, address);
    store(to + kKeyOffset, key_and_length_);
  }

  bool match(const std::byte* packet, Psn psn) const {
    return load<std::uint64_t>(packet) == front_ &&
           Psn(load<std::uint32_t>(packet + kPsnOffset)) == psn &&
           (!addressed_ || load<std::uint64_t>(packet + kKeyOffset) == key_and_length_);
  }

  static bool asks_for_ack(const std::byte* packet) {
    return load<std::uint32_t>(packet + kPsnOffset) >> 31 != 0;
  }

 private:
  static constexpr std::size_t kPsnOffset = 8;
  static constexpr std::size_t kKeyOffset = kBaseHeaderSize + 8;

  std::uint64_t front_ = 0;
  bool addressed_ = false;
  std::uint64_t key_and_length_ = 0;
};

/// A train that has arrived, end to end in one buffer. Only its last packet may ask for an
/// acknowledgement. By default it has no packets.
class Train {
 public:
  /// A word, alone or at the end of a solicited write, is a signal and travels by itself.
  static bool can_lead(const Packet& packet) {
    const Headers& headers = packet.headers;
    if (headers.ack_request || headers.solicited || packet.payload.size() <= 8) return false;
    return headers.opcode == Opcode::write_middle ||
           (headers.opcode == Opcode::write_only && headers.length == packet.payload.size());
  }

  Train() = default;
  /// `first` can lead, and was parsed from `bytes`.
  Train(const Packet& first, std::span<const std::byte> bytes)
      : shared_(bytes.data()),
        bytes_(bytes.data()),
        stride_(static_cast<std::uint32_t>(bytes.size())),
        count_(1),
        first_psn_(first.headers.psn) {}

  /// Whether the `stride` bytes behind the last packet, which must exist, are the next one.
  bool continues() const { return !asks_for_ack() && shared_.match(at(count_), psn(count_)); }
  void extend() { ++count_; }

  std::uint32_t count() const { return count_; }
  std::uint32_t stride() const { return stride_; }
  bool asks_for_ack() const { return TrainHeaders::asks_for_ack(at(count_ - 1)); }

  std::span<const std::byte> bytes(std::uint32_t index) const { return {at(index), stride_}; }
  const std::byte* payload(std::uint32_t index) const { return at(index) + shared_.size(); }
  /// Of a `write_only`.
  std::uint64_t address(std::uint32_t index) const {
    return load<std::uint64_t>(at(index) + kBaseHeaderSize);
  }

 private:
  const std::byte* at(std::uint32_t index) const { return bytes_ + std::size_t{index} * stride_; }
  Psn psn(std::uint32_t index) const { return first_psn_ + index; }

  TrainHeaders shared_;
  const std::byte* bytes_ = nullptr;
  std::uint32_t stride_ = 0;
  std::uint32_t count_ = 0;
  Psn first_psn_;
};

}  // namespace wv::wire
