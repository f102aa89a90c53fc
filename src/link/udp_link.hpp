// One lane's packets, in batches, over ordinary UDP sockets. One thread at a time may use a link.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/ip_address.hpp"
#include "link/interfaces.hpp"
#include "warpverbs/counters.hpp"
#include "warpverbs/settings.hpp"
#include "wire/icrc.hpp"
#include "wire/packet.hpp"

namespace wv::link {

/// The low bits of a queue number pick its lane; the kernel steers packets by them.
inline constexpr std::uint32_t kLaneMask = 0xf;
/// Packets in one send call. Their IPv4 identifications count from 0, so ours are all below this.
inline constexpr std::uint32_t kMaxBatchPackets = 64;
/// Room that one receive call needs.
inline constexpr std::size_t kReceiveSize = 65536;

/// Where one connection's packets go, with all that can be prepared for them.
class Route;

/// A packet that parsed. Its payload points into the buffer given to `receive`.
struct Arrival {
  wire::Packet packet;
  base::SocketAddress source;
  bool intact = false;      ///< The ICRC holds, under `ip_id`.
  std::uint16_t ip_id = 0;  ///< See `wire::Icrc::verify`.
};

class UdpLink {
 public:
  struct Received {
    std::size_t bytes = 0;              ///< Of the buffer; zero when the socket was empty.
    std::span<const Arrival> arrivals;  ///< Valid until the next receive call.
  };

  /// Takes the first free port of `settings.ports` and makes a link on it for each of `lanes`, or
  /// just one where the kernel cannot steer. Link i gets the packets whose destination queue
  /// number has `number & kLaneMask == i`. Applies the capture, fault and buffer settings.
  static std::vector<std::unique_ptr<UdpLink>> open(const Interface& interface,
                                                    const Settings& settings, std::uint32_t lanes);

  const base::SocketAddress& local() const;
  std::uint64_t receive_buffer() const;  ///< As granted.
  bool batching() const;
  int descriptor() const;  ///< Readable when `receive` has something.

  /// Throws `Error` if no socket can be had. Packets for different lanes of the peer leave from
  /// different source ports, so that the peer's GRO never merges them into one lane's batch.
  Route open_route(const base::SocketAddress& peer, std::uint32_t peer_queue);

  /// Like `open_route`, but from this link's own port: for answering through address translation.
  Route return_route(const base::SocketAddress& peer) const;

  /// Adds a packet to the open batch, sending that first if the packet cannot join it. The route
  /// is copied as needed. Returns as `wire::PacketSink::send`. Never blocks, allocates or throws:
  /// what the kernel refuses is counted and lost, like any packet.
  bool send(const Route& route, const wire::Headers& headers, std::span<const std::byte> payload,
            wire::PacketSink::Payload kind);

  void flush();

  /// The `errno` of the last refused send since the previous call, or zero.
  int take_send_error();

  /// One receive call, which may bring a whole batch. `buffer` holds `kReceiveSize` bytes or more.
  /// Malformed packets are counted and left out.
  Received receive(std::span<std::byte> buffer);

  /// The same on the socket that `route` sends from, where only `return_route` answers arrive.
  Received receive_returned(const Route& route, std::span<std::byte> buffer);

  /// The link's share: packets, calls, send errors and malformed packets.
  const NicCounters& counters() const;
};

}  // namespace wv::link
