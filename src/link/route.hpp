#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <cstring>

#include "base/ip_address.hpp"
#include "link/lanes.hpp"
#include "link/traffic_class.hpp"
#include "wire/icrc.hpp"

namespace wv::link {

/// Where one connection's packets go, with all that can be prepared for them. A plain value: the
/// link that made it owns the socket, and must outlive it.
class Route {
 public:
  /// A route to nowhere, on which every packet is a send error.
  Route() : Route(-1, {}, {}, 0) {}

  /// `scope` is the interface index, for link-local IPv6.
  Route(int socket, const base::SocketAddress& source, const base::SocketAddress& peer,
        std::uint32_t scope, TrafficClass traffic_class = {})
      : socket_(socket),
        traffic_class_(traffic_class),
        source_(source),
        peer_(peer),
        icrc_(source, peer) {
    sockaddr_storage storage{};
    native_size_ = peer.to_native(storage, scope);
    std::memcpy(&native_, &storage, sizeof native_);
  }

  const base::SocketAddress& peer() const { return peer_; }
  const base::SocketAddress& source() const { return source_; }
  int descriptor() const { return socket_; }  ///< Readable when `receive_returned` has something.

  TrafficClass traffic_class() const { return traffic_class_; }
  Route in_class(TrafficClass traffic_class) const {
    Route route = *this;
    route.traffic_class_ = traffic_class;
    return route;
  }

  const wire::Icrc& icrc() const { return icrc_; }
  const sockaddr* native() const { return reinterpret_cast<const sockaddr*>(&native_); }
  socklen_t native_size() const { return native_size_; }

  /// Equal routes can share a batch.
  bool operator==(const Route& other) const {
    return socket_ == other.socket_ && peer_ == other.peer_ &&
           traffic_class_ == other.traffic_class_;
  }

 private:
  int socket_;
  TrafficClass traffic_class_;
  base::SocketAddress source_;
  base::SocketAddress peer_;
  wire::Icrc icrc_;
  sockaddr_in6 native_{};  ///< Or the shorter `sockaddr_in`.
  socklen_t native_size_ = 0;
};

}  // namespace wv::link
