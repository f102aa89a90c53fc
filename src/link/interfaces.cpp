#include "link/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "base/fail.hpp"
#include "base/file_descriptor.hpp"
#include "base/text.hpp"
#include "link/socket.hpp"
#include "warpverbs/limits.hpp"
#include "wire/packet.hpp"

namespace wv::link {
namespace {

using base::fail;
using base::IpAddress;
using Interfaces = std::vector<Interface>;

std::uint32_t mtu_of(int socket, const std::string& name) {
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  return ioctl(socket, SIOCGIFMTU, &request) == 0 ? static_cast<std::uint32_t>(request.ifr_mtu) : 0;
}

std::optional<Interface> owner_of(const Interfaces& all, const IpAddress& ip) {
  std::optional<Interface> owner;
  for (const Interface& each : all) {
    const bool both_in_127 =
        ip.is_v4() && ip.is_loopback() && each.ip.is_v4() && each.ip.is_loopback();
    if ((each.ip == ip || both_in_127) && !(owner && owner->up)) owner = each;
  }
  if (owner) owner->ip = ip;
  return owner;
}

std::optional<Interface> best_address_of(const Interfaces& all, std::string_view name) {
  const auto rank = [](const IpAddress& ip) {
    return (ip.is_link_local() ? 2 : 0) + (ip.is_v4() ? 0 : 1);
  };
  std::optional<Interface> best;
  for (const Interface& each : all) {
    if (each.name == name && (!best || rank(each.ip) < rank(best->ip))) best = each;
  }
  return best;
}

std::optional<Interface> owner_of_host(const Interfaces& all, const std::string& host) {
  // The resolver would read a mistyped "10.1" as 10.0.0.1.
  if (host.find_first_not_of("0123456789.") == std::string::npos) return std::nullopt;
  addrinfo hints{};
  hints.ai_socktype = SOCK_DGRAM;
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return std::nullopt;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(first, freeaddrinfo);
  std::optional<Interface> best;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    const auto owner = owner_of(all, base::SocketAddress::from_native(*each->ai_addr).ip);
    if (owner && (!best || (owner->ip.is_v4() && !best->ip.is_v4()))) best = owner;
  }
  return best;
}

std::string choices(const Interfaces& all) {
  constexpr std::size_t kMostShown = 12;
  std::string text;
  std::size_t count = 0;
  for (const Interface& each : all) {
    if (!each.up || each.ip.is_link_local() || ++count > kMostShown) continue;
    text += fmt::format("{}{} ({})", count == 1 ? "" : ", ", each.ip.to_string(), each.name);
  }
  if (count == 0) return "No interface is up; for loopback, run `ip link set lo up`.";
  return fmt::format("Use one of: {}{}.", text, count > kMostShown ? " and more" : "");
}

Interface resolve(const Interfaces& all, const std::string& text) {
  const std::string quoted = base::quote(text);
  std::optional<Interface> found;
  if (const auto ip = IpAddress::parse(text)) {
    if (!ip->is_unicast()) {
      fail(
          "WARPVERBS_ADDRESS: {} does not name one host, which RoCE needs since its checksum "
          "covers the address. {}",
          quoted, choices(all));
    }
    found = owner_of(all, *ip);
  } else if (if_nametoindex(text.c_str()) != 0) {
    found = best_address_of(all, text);
    if (!found) fail("WARPVERBS_ADDRESS: interface {} has no IP address. {}", quoted, choices(all));
  } else {
    found = owner_of_host(all, text);
  }
  if (!found) {
    fail("WARPVERBS_ADDRESS: {} is not an address, an interface or a name of this host. {}", quoted,
         choices(all));
  }
  if (!found->up) {
    fail("WARPVERBS_ADDRESS: {} is down; `ip link set {} up` brings it up. {}", quoted, found->name,
         choices(all));
  }
  return *found;
}

}  // namespace

std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) {
    fail("cannot list the network interfaces: {}. Allow netlink sockets, or raise `ulimit -n`.",
         base::error_text());
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owned(first, freeifaddrs);
  const base::FileDescriptor socket = open_udp_socket(true);
  Interfaces all;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const sockaddr* address = each->ifa_addr;
    if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) {
      continue;
    }
    all.push_back({.name = each->ifa_name,
                   .index = if_nametoindex(each->ifa_name),
                   .ip = base::SocketAddress::from_native(*address).ip,
                   .link_mtu = mtu_of(socket.get(), each->ifa_name),
                   .up = (each->ifa_flags & IFF_UP) != 0});
  }
  return all;
}

std::vector<Interface> find_rails(std::string_view setting) {
  const Interfaces all = list_interfaces();
  std::vector<std::string_view> names = base::split(setting, ',');
  if (names.empty()) names.emplace_back("127.0.0.1");
  if (names.size() > kMaxRails) {
    fail(
        "WARPVERBS_ADDRESS names {} rails, but a NIC has at most {}. Use a second NIC for the "
        "rest.",
        names.size(), kMaxRails);
  }
  Interfaces rails;
  for (const std::string_view name : names) {
    Interface rail = resolve(all, std::string(name));
    if (std::ranges::count(rails, rail.ip, &Interface::ip) != 0) {
      fail("WARPVERBS_ADDRESS names {} twice. Give each rail an address of its own.",
           rail.ip.to_string());
    }
    rail.is_rail = names.size() > 1;
    rails.push_back(std::move(rail));
  }
  return rails;
}

std::uint32_t link_mtu_needed(std::uint32_t roce_mtu, bool ipv4) {
  const auto ip_and_udp =
      static_cast<std::uint32_t>(wire::ip_header_size(ipv4) + wire::kUdpHeaderSize);
  return roce_mtu + static_cast<std::uint32_t>(wire::kDataOverhead) + ip_and_udp;
}

std::uint32_t largest_roce_mtu(std::uint32_t link_mtu, bool ipv4) {
  for (std::uint32_t mtu = wire::kMaxMtu; mtu >= wire::kMinMtu; mtu /= 2) {
    if (link_mtu_needed(mtu, ipv4) <= link_mtu) return mtu;
  }
  return 0;
}

std::uint32_t route_mtu(const Interface& local, const IpAddress& peer) {
  const bool ipv4 = local.ip.is_v4();
  if (ipv4 != peer.is_v4()) {
    fail(
        "this end has the IPv{} address {} and the peer has {}. Set WARPVERBS_ADDRESS to addresses "
        "of one family at both ends.",
        ipv4 ? 4 : 6, local.ip.to_string(), peer.to_string());
  }
  if (local.ip.is_loopback() && !peer.is_loopback()) {
    const Interfaces all = list_interfaces();
    if (!owner_of(all, peer)) {
      fail(
          "the peer {} is on another host, but this end is on loopback ({}). Set WARPVERBS_ADDRESS "
          "to an address that the peer can reach. {}",
          peer.to_string(), local.ip.to_string(), choices(all));
    }
  }
  // Connecting a UDP socket only looks the route up.
  const base::FileDescriptor socket = open_sending_socket(local);
  sockaddr_storage address{};
  const socklen_t length =
      base::SocketAddress{peer, wire::kRocePort}.to_native(address, local.index);
  if (connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) != 0) {
    const std::string cause = base::error_text();
    fail(
        "there is no route from {} ({}) to the peer {}: {}. Add one, or set WARPVERBS_ADDRESS to "
        "an address on the peer's network.",
        local.ip.to_string(), local.name, peer.to_string(), cause);
  }
  const auto mtu = ipv4 ? get_option(socket.get(), IPPROTO_IP, IP_MTU)
                        : get_option(socket.get(), IPPROTO_IPV6, IPV6_MTU);
  return mtu ? static_cast<std::uint32_t>(*mtu) : local.link_mtu;
}

}  // namespace wv::link
