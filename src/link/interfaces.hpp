// This host's network interfaces and routes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/ip_address.hpp"

namespace wv::link {

/// One address of one interface.
struct Interface {
  std::string name;
  std::uint32_t index = 0;
  base::IpAddress ip;
  std::uint32_t link_mtu = 0;
  bool up = false;
  bool is_rail = false;  ///< One of several of a NIC, whose packets must leave by it.
};

std::vector<Interface> list_interfaces();

/// Resolves `Settings::address`: empty (127.0.0.1), a local address (any of 127/8 too), a host
/// name that resolves to one, or an interface name (its IPv4 address, or else a global IPv6 one).
/// Throws an `Error` that lists what the host has. Several, with commas, are rails.
std::vector<Interface> find_rails(std::string_view setting);
/// The first of them.
inline Interface find_interface(std::string_view setting) { return find_rails(setting).front(); }

/// The largest RoCE MTU whose packets fit `link_mtu`, or zero if not even 256 does.
std::uint32_t largest_roce_mtu(std::uint32_t link_mtu, bool ipv4);

/// The smallest link MTU that carries packets of `roce_mtu`.
std::uint32_t link_mtu_needed(std::uint32_t roce_mtu, bool ipv4);

/// The link MTU of the route from `local` to `peer`. It sends nothing. Throws an `Error` with the
/// remedy if there is no route, the families differ, or `local` is loopback and `peer` is not here.
std::uint32_t route_mtu(const Interface& local, const base::IpAddress& peer);

}  // namespace wv::link
