#include "link/socket.hpp"

#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/udp.h>

#include <array>
#include <cerrno>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "link/backlog.hpp"
#include "link/route.hpp"
#include "wire/packet.hpp"

namespace wv::link {
namespace {

using base::fail;
using base::FileDescriptor;

// A window of packets may wait in the device's queue, and a full send buffer would lose them.
constexpr int kSendBuffer = 8 << 20;

// Returns the `errno`, or zero.
int try_bind(const FileDescriptor& socket, const Interface& interface, std::uint16_t port) {
  sockaddr_storage address{};
  const socklen_t length =
      base::SocketAddress{interface.ip, port}.to_native(address, interface.index);
  return bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0 ? 0 : errno;
}

[[noreturn]] void fail_to_bind(const Interface& interface, std::uint16_t port, int error) {
  const char* remedy = "Set WARPVERBS_ADDRESS to an address of this host that is ready for use.";
  if (error == EACCES) remedy = "Set WARPVERBS_PORTS to ports from 1024 up.";
  if (error == EADDRINUSE) remedy = "Close some sockets, or widen net.ipv4.ip_local_port_range.";
  fail("cannot bind a UDP socket to {}: {}. {}",
       base::SocketAddress{interface.ip, port}.to_string(), base::error_text(error), remedy);
}

FileDescriptor open_roce_socket(const Interface& interface) {
  const bool ipv4 = interface.ip.is_v4();
  FileDescriptor socket = open_udp_socket(ipv4);
  const bool whole =
      ipv4 ? set_option(socket.get(), IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
           : set_option(socket.get(), IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
  if (!whole) {
    fail(
        "cannot forbid IP fragments, which RoCE does not allow: {}. Run on a Linux kernel, outside "
        "any sandbox that replaces its network stack.",
        base::error_text());
  }
  set_option(socket.get(), SOL_SOCKET, SO_SNDBUF, kSendBuffer);
  if (interface.is_rail) {
    // Rails may share a subnet, and routing alone would then send all by one interface.
    const auto index = static_cast<int>(htonl(interface.index));
    set_option(socket.get(), ipv4 ? IPPROTO_IP : IPPROTO_IPV6,
               ipv4 ? IP_UNICAST_IF : IPV6_UNICAST_IF, index);
  }
  return socket;
}

FileDescriptor open_lane_socket(const Interface& interface, const Settings& settings) {
  FileDescriptor socket = open_roce_socket(interface);
  // The kernel doubles the request, to allow for its own bookkeeping.
  set_option(socket.get(), SOL_SOCKET, SO_RCVBUF, static_cast<int>(settings.receive_buffer / 2));
  // Without this, batches only arrive a packet at a time.
  set_option(socket.get(), SOL_UDP, UDP_GRO, 1);
  if (interface.ip.is_v4()) set_option(socket.get(), IPPROTO_IP, IP_RECVTOS, 1);
  if (!interface.ip.is_v4()) set_option(socket.get(), IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
  // Other RoCE senders leave the UDP checksum zero, which IPv6 forbids by default.
  if (!interface.ip.is_v4()) set_option(socket.get(), SOL_UDP, UDP_NO_CHECK6_RX, 1);
  return socket;
}

std::uint16_t bind_first_free(const FileDescriptor& socket, const Interface& interface,
                              PortRange ports) {
  for (std::uint32_t number = ports.first; number <= ports.last; ++number) {
    const auto port = static_cast<std::uint16_t>(number);
    const int error = try_bind(socket, interface, port);
    if (error == 0) return port;
    if (error != EADDRINUSE) fail_to_bind(interface, port, error);
  }
  const std::string taken = ports.first == ports.last ? fmt::format("UDP port {} is", ports.first)
                                                      : fmt::format("UDP ports {} to {} are all",
                                                                    ports.first, ports.last);
  fail(
      "{} in use on {}, and each NIC needs one. Stop what holds them (`ss -ulpn` shows it), or "
      "give WARPVERBS_PORTS a wider range.",
      taken, interface.ip.to_string());
}

// The program sees the UDP payload, and returns a socket's place in the order of binding.
bool steer_by_queue_number(const FileDescriptor& socket, std::uint32_t lanes) {
  constexpr std::uint32_t kQueueLowByte = 7;
  std::array<sock_filter, 4> code = {{{BPF_LD | BPF_B | BPF_ABS, 0, 0, kQueueLowByte},
                                      {BPF_ALU | BPF_RSH | BPF_K, 0, 0, kLaneShift},
                                      {BPF_ALU | BPF_MOD | BPF_K, 0, 0, lanes},
                                      {BPF_RET | BPF_A, 0, 0, 0}}};
  const sock_fprog program{code.size(), code.data()};
  return setsockopt(socket.get(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program) ==
         0;
}

}  // namespace

bool set_option(int socket, int level, int name, int value) {
  return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

std::optional<int> get_option(int socket, int level, int name) {
  int value = 0;
  socklen_t length = sizeof value;
  if (getsockopt(socket, level, name, &value, &length) != 0) return std::nullopt;
  return value;
}

base::SocketAddress bound_address(int socket) {
  sockaddr_storage storage{};
  auto& address = reinterpret_cast<sockaddr&>(storage);
  socklen_t length = sizeof storage;
  getsockname(socket, &address, &length);
  return base::SocketAddress::from_native(address);
}

FileDescriptor open_udp_socket(bool ipv4) {
  FileDescriptor made(
      socket(ipv4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!made) {
    const int error = errno;
    fail("cannot open a UDP socket: {}. {}", base::error_text(error),
         error == EMFILE ? "Raise `ulimit -n`, or lower WARPVERBS_LANES."
                         : "Check that this process may use the network.");
  }
  return made;
}

FileDescriptor open_sending_socket(const Interface& interface) {
  FileDescriptor socket = open_roce_socket(interface);
  if (const int error = try_bind(socket, interface, 0)) fail_to_bind(interface, 0, error);
  // IPv4 multicast leaves by the interface that has the bound address.
  if (!interface.ip.is_v4()) {
    set_option(socket.get(), IPPROTO_IPV6, IPV6_MULTICAST_IF, static_cast<int>(interface.index));
  }
  return socket;
}

FileDescriptor open_group_socket(const Interface& interface, const base::IpAddress& group,
                                 std::uint64_t receive_buffer) {
  const bool ipv4 = group.is_v4();
  FileDescriptor socket = open_udp_socket(ipv4);
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(socket.get(), SOL_SOCKET, SO_RCVBUF, static_cast<int>(receive_buffer / 2));
  // Otherwise it would also hear the group on interfaces where someone else has joined.
  if (ipv4) set_option(socket.get(), IPPROTO_IP, IP_MULTICAST_ALL, 0);
  if (!ipv4) set_option(socket.get(), SOL_UDP, UDP_NO_CHECK6_RX, 1);
  group_req request{.gr_interface = interface.index, .gr_group = {}};
  const socklen_t length =
      base::SocketAddress{group, wire::kRocePort}.to_native(request.gr_group, interface.index);
  if (bind(socket.get(), reinterpret_cast<const sockaddr*>(&request.gr_group), length) != 0 ||
      setsockopt(socket.get(), ipv4 ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP, &request,
                 sizeof request) != 0) {
    fail(
        "cannot join the multicast group {} on {}: {}. Stop whatever has UDP port {} on every "
        "address, such as Soft-RoCE.",
        group.to_string(), interface.name, base::error_text(), wire::kRocePort);
  }
  return socket;
}

std::vector<FileDescriptor> open_lane_sockets(const Interface& interface, const Settings& settings,
                                              std::uint32_t lanes) {
  // A socket that binds with SO_REUSEPORT would silently join another process's lanes. So the first
  // binds without it, which fails if anyone has the port, and only then lets the others in.
  std::vector<FileDescriptor> sockets;
  sockets.push_back(open_lane_socket(interface, settings));
  const std::uint16_t port = bind_first_free(sockets[0], interface, settings.ports);
  if (lanes <= 1) return sockets;

  bool shared = set_option(sockets[0].get(), SOL_SOCKET, SO_REUSEPORT, 1);
  while (shared && sockets.size() < lanes) {
    const FileDescriptor& next = sockets.emplace_back(open_lane_socket(interface, settings));
    mark_as_further_lane(next.get());
    shared =
        set_option(next.get(), SOL_SOCKET, SO_REUSEPORT, 1) && try_bind(next, interface, port) == 0;
  }
  if (!shared || !steer_by_queue_number(sockets[0], lanes)) {
    base::log(settings.log, LogLevel::warning,
              fmt::format("using one lane, since this kernel cannot steer packets to several: {}",
                          base::error_text()));
    sockets.resize(1);
  }
  return sockets;
}

}  // namespace wv::link
