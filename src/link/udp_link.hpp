// One lane's packets, in batches, over ordinary UDP sockets. One thread at a time may use a link.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/file_descriptor.hpp"
#include "base/ip_address.hpp"
#include "link/capture.hpp"
#include "link/interfaces.hpp"
#include "link/receiver.hpp"
#include "link/route.hpp"
#include "link/sender.hpp"
#include "warpverbs/counters.hpp"
#include "warpverbs/settings.hpp"
#include "wire/packet.hpp"

namespace wv::link {

class FaultInjector;

class UdpLink {
 public:
  using Received = Receiver::Received;

  /// Takes the first free port of `settings.ports` and makes a link on it for each of `lanes`, or
  /// just one where the kernel cannot steer. Each gets the packets for its queue numbers; see
  /// lanes.hpp. Applies the capture, fault, buffer and class settings.
  static std::vector<std::unique_ptr<UdpLink>> open(const Interface& interface,
                                                    const Settings& settings, std::uint32_t lanes,
                                                    std::uint32_t rail = 0);

  UdpLink(const UdpLink&) = delete;
  UdpLink& operator=(const UdpLink&) = delete;
  ~UdpLink();

  const base::SocketAddress& local() const { return local_; }
  std::uint64_t receive_buffer() const { return receive_buffer_; }  ///< As granted.
  bool batching() const { return sender_.batching(); }
  int descriptor() const { return socket_.get(); }  ///< Readable when `receive` has something.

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
  wire::PacketSink::Taken send_train(const Route& route, const wire::Headers& first,
                                     std::span<const wire::Car> cars);

  /// Whether this host seems to be holding the route's packets back: some have yet to leave, and
  /// since the last call with the same `mark` no acknowledgement has come for anyone. The first
  /// call after a mark is reset goes by the former alone.
  bool is_paused(const Route& route, std::optional<std::uint64_t>& mark) const;

  void flush();
  std::size_t batched() const { return sender_.batched(); }  ///< Packets in the open batch.

  /// Starts a `Courier`, unless packets are captured or damaged. Throws `Error`.
  void hire_courier(std::uint32_t most_busy) {
    if (!capture_ && !faults_) sender_.hire_courier(most_busy);
  }
  /// While this is on, batches may go to the courier. They have then not left when `flush` returns.
  void lend(bool lending) { sender_.lend(lending); }
  /// Whether the courier has yet to read a `stable` payload.
  bool borrows_payloads() const { return sender_.borrows_payloads(); }
  /// Waits until the courier has sent all, and brings the counters up to date.
  void settle() { sender_.settle(); }

  /// The `errno` of the last refused send since the previous call, or zero.
  int take_send_error() { return sender_.take_error(); }

  /// One receive call, which may bring a whole batch. `buffer` holds `kReceiveSize` bytes or more.
  /// Malformed packets are counted and left out.
  Received receive(std::span<std::byte> buffer);

  /// The same on the socket that `route` sends from, where only `return_route` answers arrive.
  Received receive_returned(const Route& route, std::span<std::byte> buffer);

  /// Receives what is sent to an IP multicast group, on the RoCE port. Throws `Error`.
  void join(const base::IpAddress& group);
  void leave(const base::IpAddress& group);
  bool has_groups() const { return !groups_.empty(); }
  /// Readable when `receive_multicast` has something. Negative until the first `join`.
  int group_descriptor() const { return group_poller_.get(); }
  Received receive_multicast(std::span<std::byte> buffer);
  /// Where the packets of the last receive call were sent.
  const base::IpAddress& destination() const { return receiver_.destination().ip; }

  /// The link's share: packets, calls that moved any, send errors and malformed packets.
  const NicCounters& counters() const { return counters_; }

 private:
  UdpLink(Interface interface, const Settings& settings, std::uint32_t rail,
          base::FileDescriptor socket, std::shared_ptr<CaptureFile> capture);

  struct Group {
    base::IpAddress ip;
    base::FileDescriptor socket;
  };

  Interface interface_;
  base::FileDescriptor socket_;
  base::SocketAddress local_;
  std::uint64_t receive_buffer_;
  TrafficClass data_class_;
  TrafficClass notification_class_;
  std::array<base::FileDescriptor, kMaxLanes> sending_sockets_;  ///< By the peer's lane.
  std::vector<Group> groups_;
  base::FileDescriptor group_poller_;
  NicCounters counters_;
  std::unique_ptr<Capture> capture_;
  std::unique_ptr<FaultInjector> faults_;
  Receiver receiver_;
  Sender sender_;
};

}  // namespace wv::link
