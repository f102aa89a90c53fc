// Gathers packets into batches that the kernel takes in one call and cuts up again.
#pragma once

#include <sys/uio.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "link/capture.hpp"
#include "link/route.hpp"
#include "warpverbs/counters.hpp"
#include "wire/packet.hpp"

namespace wv::link {

/// Packets in one send call. Their IPv4 identifications count from 0, so ours are all below this.
inline constexpr std::uint32_t kMaxBatchPackets = 64;

/// The sending half of `UdpLink`, which describes the calls.
class Sender {
 public:
  /// `capture` may be null. It and `counters` must outlive the sender.
  Sender(bool batching, NicCounters& counters, Capture* capture)
      : batching_(batching), counters_(counters), capture_(capture) {}

  bool send(const Route& route, const wire::Headers& headers, std::span<const std::byte> payload,
            wire::PacketSink::Payload kind);

  /// Flips a bit of the packet just added, once its ICRC is computed. Its payload must have been
  /// `fleeting`. `bit` is taken modulo the packet's bits.
  void corrupt_last(std::uint32_t bit) {
    if (count_ != 0) entries_[count_ - 1].corrupt = bit;
  }

  void flush();
  std::size_t batched() const { return count_; }

  bool batching() const { return batching_; }
  int take_error() { return std::exchange(error_, 0); }

 private:
  /// With its Ethernet, IP and UDP headers, a batch stays under the 64 KiB that a device takes.
  static constexpr std::size_t kMaxBatchBytes = 65536 - 128;

  /// A packet is `head`, `payload` and `tail`. A copied payload is part of `head`.
  struct Entry {
    std::span<std::byte> head;
    std::span<const std::byte> payload;
    std::span<std::byte> tail;  ///< Ends with the ICRC. In `buffer_` it follows `head`.
    std::optional<std::uint32_t> corrupt;
  };

  struct Classed {
    int socket = -1;
    TrafficClass traffic_class;
  };

  bool has_room(std::size_t size) const;
  void classify();
  void flip(const Entry& entry);
  void seal(std::span<const Entry> entries);
  int transmit(std::span<const Entry> entries);
  void account(std::span<const Entry> entries, int error);
  void send_singly(std::span<const Entry> entries);

  bool batching_;
  bool ended_ = false;  ///< By a shorter packet.
  int error_ = 0;
  NicCounters& counters_;
  Capture* capture_;
  Route route_;
  std::array<Classed, kLaneMask + 2> sockets_{};  ///< The class that each of a link's is set to.
  std::size_t count_ = 0;
  std::size_t segment_size_ = 0;
  std::size_t batch_size_ = 0;
  std::size_t buffer_used_ = 0;
  std::array<Entry, kMaxBatchPackets> entries_{};
  std::array<iovec, 2 * kMaxBatchPackets + 1> pieces_{};
  alignas(64) std::array<std::byte, kMaxBatchBytes> buffer_{};
};

}  // namespace wv::link
