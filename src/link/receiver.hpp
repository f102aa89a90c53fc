// Takes batches from a socket, and cuts them into parsed and checked packets.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/ip_address.hpp"
#include "link/capture.hpp"
#include "warpverbs/counters.hpp"
#include "wire/icrc.hpp"
#include "wire/packet.hpp"
#include "wire/train.hpp"

namespace wv::link {

/// Room that one receive call needs.
inline constexpr std::size_t kReceiveSize = 65536;

/// A packet that parsed. Its payload points into the buffer given to `receive`.
struct Arrival {
  wire::Packet packet;
  base::SocketAddress source;
  bool intact = false;      ///< The ICRC holds, under `ip_id`.
  std::uint16_t ip_id = 0;  ///< See `wire::Icrc::verify`.
  bool marked = false;      ///< With ECN's "congestion experienced".
  std::uint8_t rail = 0;    ///< That of the link.
  /// Has packets if `packet` leads a train. They all came with it, are intact, and have no arrival
  /// of their own.
  wire::Train train{};

  std::uint32_t packets() const { return std::max(train.count(), 1U); }
  /// One of its `packets`, as if it had come alone.
  Arrival alone(std::uint32_t index) const;
};

/// The receiving half of `UdpLink`, which describes the call.
class Receiver {
 public:
  struct Received {
    std::size_t bytes = 0;              ///< Of the buffer; zero when the socket was empty.
    std::span<const Arrival> arrivals;  ///< Valid until the next receive call.
    std::size_t packets = 0;            ///< Malformed ones and those in trains included.
  };

  /// `capture` may be null. It and `counters` must outlive the receiver.
  Receiver(NicCounters& counters, Capture* capture, std::uint32_t rail)
      : counters_(counters), capture_(capture), rail_(static_cast<std::uint8_t>(rail)) {}

  /// `local` is what `socket` is bound to.
  Received receive(int socket, const base::SocketAddress& local, std::span<std::byte> buffer);
  const base::SocketAddress& destination() const { return destination_; }
  std::uint64_t acknowledgements() const { return acknowledgements_; }

 private:
  /// The most that Linux puts into one batch, whoever sends it.
  static constexpr std::size_t kMaxArrivals = 128;

  std::span<const Arrival> cut(std::span<const std::byte> batch, std::size_t segment_size,
                               std::uint8_t traffic_class);
  void couple(Arrival& first, std::span<const std::byte> bytes, std::span<const std::byte>& rest);

  NicCounters& counters_;
  Capture* capture_;
  std::uint8_t rail_;
  std::uint64_t acknowledgements_ = 0;
  /// The flow of the last batch, which the next one usually shares.
  base::SocketAddress source_;
  base::SocketAddress destination_;
  wire::Icrc icrc_{source_, destination_};
  std::array<Arrival, kMaxArrivals> arrivals_{};
};

}  // namespace wv::link
