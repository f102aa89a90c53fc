// The device wv0, as the connection manager uses it.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "cm/manager.hpp"
#include "link/interfaces.hpp"

namespace wv::rdmacm {

inline constexpr std::uint8_t kPort = 1;
inline constexpr std::uint8_t kGidIndex = 0;
inline constexpr std::uint8_t kHopLimit = 64;
inline constexpr std::uint8_t kAckTimeout = 17;  ///< Half a second, as on Linux.

template <class Object>
using Owned = std::unique_ptr<Object, int (*)(Object*)>;

ibv_gid to_gid(const base::IpAddress& ip);
base::IpAddress to_ip(const ibv_gid& gid);
ibv_ah_attr address_of(const base::IpAddress& ip, std::uint8_t traffic_class = 0);

/// An open context, with a protection domain.
struct Device {
  Device();

  Owned<ibv_context> context;
  Owned<ibv_pd> domain;
  link::Interface interface;  ///< Its address is the GID.
  std::uint64_t guid = 0;
  std::uint8_t mtu = 0;  ///< An `ibv_mtu`.
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
};

/// Queue pair 1, in a context that the application never sees.
class ManagementPort {
 public:
  struct Arrival {
    cm::Peer peer;
    cm::Datagram datagram{};
  };

  ManagementPort();

  cm::Peer self() const;
  /// Readable after an arrival that follows `rearm`.
  int descriptor() const { return channel_->fd; }
  void rearm();
  std::optional<Arrival> receive();
  /// Returns once the datagram has left, so that it survives the process. False if the peer
  /// cannot be addressed.
  bool send(const cm::Peer& peer, const cm::Datagram& datagram);

 private:
  struct Slot {
    ibv_grh route;
    cm::Datagram datagram;
  };

  void restart();
  void post_receive(std::size_t index);

  Device device_;
  std::vector<Slot> slots_;  ///< The last is for sending.
  Owned<ibv_mr> region_;
  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> arrivals_;
  Owned<ibv_cq> departures_;
  Owned<ibv_qp> queue_pair_;
  std::uint64_t sent_ = 0;
};

/// Takes a datagram queue pair from reset to ready.
void start_datagram_queue_pair(ibv_qp* queue_pair, std::uint32_t key);

}  // namespace wv::rdmacm
