// Setting up UDP sockets so that what they send and receive is RoCEv2.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/file_descriptor.hpp"
#include "base/ip_address.hpp"
#include "link/interfaces.hpp"
#include "warpverbs/settings.hpp"

namespace wv::link {

bool set_option(int socket, int level, int name, int value);
std::optional<int> get_option(int socket, int level, int name);
base::SocketAddress bound_address(int socket);

/// Not bound, and never blocking. Throws `Error`, as do those below.
base::FileDescriptor open_udp_socket(bool ipv4);

/// Bound to the interface's address and a port that the kernel picks. Never connect it: only an
/// unconnected socket that forbids fragments sends IPv4 identifications that can be foreseen.
base::FileDescriptor open_sending_socket(const Interface& interface);

/// A member of an IP multicast group on the interface, at the RoCE port, which it shares with the
/// other members on this host.
base::FileDescriptor open_group_socket(const Interface& interface, const base::IpAddress& group,
                                       std::uint64_t receive_buffer);

/// Sockets that share the first free port of `settings.ports`, as `UdpLink::open` describes.
std::vector<base::FileDescriptor> open_lane_sockets(const Interface& interface,
                                                    const Settings& settings, std::uint32_t lanes);

}  // namespace wv::link
