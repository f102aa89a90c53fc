#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "verbs/channel.hpp"
#include "verbs/regions.hpp"
#include "wire/packet.hpp"

namespace wv::verbs {

/// What one end of a connection tells the other. All of it heads every message of the tunnel.
struct Control {
  std::uint64_t receives = 0;       ///< Posted to the device, so the peer may send that many.
  std::uint64_t notes_applied = 0;  ///< See `Loopback`.
  /// With `stages_messages`: the sends and immediates that went natively. No more will.
  std::uint64_t native_messages = 0;
  std::uint8_t stages_messages = 0;
  std::uint8_t wants_receives = 0;   ///< Until it does, it is not told of them.
  std::uint8_t stages_receives = 0;  ///< The next receive cannot be posted to the device.
  Home receives_into = Home::host;   ///< Not `host` if any of them may be in GPU memory.
  std::uint8_t refused_note = 0;     ///< The one after those applied.
  std::uint8_t was_refused = 0;      ///< By the peer's device, which may not tell its own end.
  Status failure = Status::ok;
  std::uint8_t unused = 0;

  bool operator==(const Control&) const = default;
};

/// A second queue pair to the peer, over which the library's two ends talk: `Control`, signs of
/// life, and the software transport's packets for memory that the device cannot reach.
class Tunnel final : public wire::PacketSink {
 public:
  static constexpr std::uint32_t kSends = 32;
  static constexpr std::uint32_t kReceives = 16;

  Tunnel(const Site& site, const Regions& regions);

  Channel& channel() { return channel_; }
  const Channel& channel() const { return channel_; }
  Control& own() { return own_; }
  const Control& peer() const { return peer_; }

  /// Whether it takes all that one `transport::QueuePair::transmit` can give.
  bool has_room_for_turn() const;
  bool send(const wire::Headers& headers, std::span<const std::byte> payload,
            Payload kind) override;

  /// Sends the packets given, and `own` if it has changed or `anyway`. Returns whether it sent.
  bool flush(Time now, bool anyway);
  void on_sent() { ++completed_; }

  /// Takes the peer's `Control` from the oldest message, and gives each of its packets, with this
  /// NIC's own keys and addresses, to `take`.
  template <class Take>
  void on_received(std::size_t size, Take take) {
    std::span<const std::byte> rest = open(size);
    for (wire::Packet packet; next_packet(rest, packet);) take(packet);
    offer_buffer();
  }

  bool busy() const { return completed_ != sent_; }
  bool has_news() const { return own_ != told_ || used_ != 0; }
  /// When the message was sent that has made it busy.
  Time busy_since() const { return busy_since_; }
  bool broken() const { return broken_; }

 private:
  std::byte* buffer_to_fill() const;
  void post();
  std::span<const std::byte> open(std::size_t size);
  bool next_packet(std::span<const std::byte>& rest, wire::Packet& packet) const;
  void offer_buffer();

  const Regions& regions_;
  const Pinned buffers_;
  Channel channel_;  // After the buffers, so that the device lets go of them first.
  Control own_;
  Control told_;
  Control peer_;
  std::uint64_t sent_ = 0;
  std::uint64_t completed_ = 0;
  std::uint64_t offered_ = 0;
  std::size_t used_ = 0;  ///< Bytes of packets in the buffer being filled.
  bool was_busy_ = false;
  bool broken_ = false;
  Time busy_since_{};
};

}  // namespace wv::verbs
