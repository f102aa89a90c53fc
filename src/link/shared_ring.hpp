// Packets from one lane to another on this host, through shared memory. Neither end trusts what it
// reads there. One thread at a time may use an end.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/clock.hpp"
#include "base/file_descriptor.hpp"
#include "link/receiver.hpp"
#include "warpverbs/counters.hpp"
#include "wire/packet.hpp"

namespace wv::link {

inline constexpr std::size_t kRingBytes = 1U << 20;

/// A record is a 32-bit size and a packet whose ICRC is left unset, padded to whole cache lines.
constexpr std::size_t ring_record_size(std::size_t packet) { return (4 + packet + 63) / 64 * 64; }
inline constexpr std::size_t kLongestRingRecord = ring_record_size(wire::kMaxPacketSize);

/// An end sets its flag and then looks at the other's count; the other moves its count and then
/// looks at the flag. All four are sequentially consistent, so no wake-up is lost.
struct RingLayout {
  alignas(128) std::atomic<std::uint64_t> written;  ///< Bytes, ever.
  alignas(128) std::atomic<std::uint64_t> read;
  alignas(128) std::atomic<std::uint32_t> reader_sleeps;
  alignas(128) std::atomic<std::uint32_t> writer_sleeps;
  /// A record never wraps: it runs on past the end.
  alignas(128) std::array<std::byte, kRingBytes + kLongestRingRecord> records;
};

struct UnmapRing {
  void operator()(RingLayout* ring) const;
};
using RingMapping = std::unique_ptr<RingLayout, UnmapRing>;

/// Memory for a ring, with no name and a sealed size. Throws `Error`.
base::FileDescriptor make_ring_memory();
/// Throws `Error` unless the memory is as `make_ring_memory` gives it.
RingMapping map_ring(int memory);

class RingWriter {
 public:
  /// A ring that stays full for this long loses packets as a network would, so that every queue
  /// finds out that the peer is silent.
  static constexpr Duration kPatience = std::chrono::milliseconds(250);

  /// `bell` is the eventfd on which the reader sleeps.
  RingWriter(RingMapping ring, base::FileDescriptor bell);

  /// How many more packets to send now. While it is zero, ask again by `patience_ends`.
  std::uint32_t room(Time now);
  Time patience_ends() const { return full_since_ + kPatience; }

  bool has_unread() const { return ring_->read.load() != written_; }

  /// Copies the packet. False if it did not fit, and is lost.
  bool send(const wire::Headers& headers, std::span<const std::byte> payload);
  /// Shows the reader all that was sent, and wakes it if it sleeps.
  void flush();
  /// Before sleeping: if the ring is full, asks to be woken when the reader has made room.
  void arm();

 private:
  std::uint64_t free_bytes() const { return kRingBytes - (written_ - read_); }
  std::uint32_t free_packets() const;
  void look();

  RingMapping ring_;
  base::FileDescriptor bell_;
  std::uint64_t written_ = 0;
  std::uint64_t shown_ = 0;
  std::uint64_t read_ = 0;
  Time full_since_ = kNever;
};

class RingReader {
 public:
  /// `bell` is the eventfd on which the writer sleeps, and `source` the address of its NIC.
  RingReader(RingMapping ring, base::FileDescriptor bell, const base::SocketAddress& source);

  bool has_packets() const { return !broken_ && ring_->written.load() != read_; }
  /// Fills the start of `arrivals`, and returns that part. The payloads lie in the ring until
  /// `release`. A broken record counts as a malformed packet, and ends the ring for good.
  std::span<const Arrival> receive(std::span<Arrival> arrivals, NicCounters& counters);
  void release();
  /// Before a last look and sleeping: asks to be woken by the next packet.
  void arm() { ring_->reader_sleeps.store(1); }

 private:
  bool take(std::uint64_t available, wire::Packet& packet);

  RingMapping ring_;
  base::FileDescriptor bell_;
  base::SocketAddress source_;
  std::uint64_t read_ = 0;
  bool broken_ = false;
  std::array<std::byte, wire::kMaxPacketSize> copy_{};  ///< Only the headers are filled in.
};

}  // namespace wv::link
