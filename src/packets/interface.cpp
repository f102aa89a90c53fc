#include "packets/interface.hpp"

#include <arpa/inet.h>
#include <linux/ethtool.h>
#include <linux/if_packet.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>

#include <array>
#include <cstring>
#include <vector>

#include "base/log.hpp"
#include "packets/sockets.hpp"
#include "warpverbs/packet_headers.hpp"

namespace wv::packets {
namespace {

std::string interface_names() {
  std::string names;
  struct if_nameindex* all = ::if_nameindex();
  if (all == nullptr) return "those of `ip link`";
  for (const auto* one = all; one->if_index != 0; ++one) {
    names += (names.empty() ? "" : ", ") + std::string(one->if_name);
  }
  ::if_freenameindex(all);
  return names;
}

/// The receive queues that Linux has made for an interface, in use or not. Zero if it does not say.
std::uint32_t queues_made_for(int index) {
  struct {
    nlmsghdr header;
    ifinfomsg link;
  } request{{sizeof request, RTM_GETLINK, NLM_F_REQUEST, 0, 0}, {AF_UNSPEC, 0, 0, index, 0, 0}};
  const base::FileDescriptor socket(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  if (!socket || ::send(socket.get(), &request, sizeof request, 0) < 0) return 0;
  std::vector<std::byte> reply(1U << 16);
  // Linux has answered by the time that `send` returns.
  reply.resize(
      std::max<ssize_t>(0, ::recv(socket.get(), reply.data(), reply.size(), MSG_DONTWAIT)));
  struct {
    rtattr header;
    std::uint32_t value;
  } attribute{};
  for (std::size_t at = sizeof request; at + sizeof attribute <= reply.size();
       at += RTA_ALIGN(attribute.header.rta_len)) {
    std::memcpy(&attribute, &reply[at], sizeof attribute);
    if (attribute.header.rta_len < sizeof(rtattr)) break;
    if (attribute.header.rta_type == IFLA_NUM_RX_QUEUES) return attribute.value;
  }
  return 0;
}

/// Why AF_XDP does not suit, or nothing.
const char* why_not_xdp(const Interface& interface, const PacketPortOptions& options) {
  if (!interface.is_ethernet) return "the interface is not Ethernet";
  if (options.outgoing) return "it does not see outgoing packets";
  if (options.rules.empty() && options.source != PacketSource::xdp) {
    return "without rules it would take all of the host's traffic";
  }
  return nullptr;
}

}  // namespace

Interface Interface::find(const std::string& name) {
  const base::FileDescriptor socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!socket) base::fail("cannot open a socket: {}; raise `ulimit -n`", base::error_text());
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  const auto ask = [&](unsigned long what) { return ::ioctl(socket.get(), what, &request) == 0; };
  if (name != request.ifr_name || !ask(SIOCGIFINDEX)) {
    base::fail("there is no interface {}; name one of: {}", base::quote(name), interface_names());
  }
  Interface found{.name = name, .index = request.ifr_ifindex};
  if (ask(SIOCGIFFLAGS) && (request.ifr_flags & IFF_UP) == 0) {
    base::fail("the interface {0} is down; run `ip link set {0} up`", name);
  }
  if (ask(SIOCGIFMTU)) found.mtu = static_cast<std::uint32_t>(request.ifr_mtu);
  if (ask(SIOCGIFHWADDR)) {
    found.is_loopback = request.ifr_hwaddr.sa_family == ARPHRD_LOOPBACK;
    found.is_ethernet = found.is_loopback || request.ifr_hwaddr.sa_family == ARPHRD_ETHER;
    const auto* mac = reinterpret_cast<const std::byte*>(request.ifr_hwaddr.sa_data);
    if (found.is_ethernet)
      found.mac_address = std::uint64_t{load_be16(mac)} << 32 | load_be32(mac + 2);
  }
  ethtool_channels channels{};
  channels.cmd = ETHTOOL_GCHANNELS;
  request.ifr_data = reinterpret_cast<char*>(&channels);
  const std::uint32_t made = queues_made_for(found.index);
  found.receive_queues =
      std::max(1U, ask(SIOCETHTOOL) ? channels.rx_count + channels.combined_count : made);
  found.most_receive_queues = std::max(found.receive_queues, made);
  return found;
}

base::FileDescriptor open_packet_socket(const Interface& interface) {
  const int type = interface.is_ethernet ? SOCK_RAW : SOCK_DGRAM;
  base::FileDescriptor socket(::socket(AF_PACKET, type | SOCK_CLOEXEC, 0));
  if (socket) return socket;
  base::fail(
      "cannot open the interface {}: {}; run as root, or give the program CAP_NET_RAW (`sudo "
      "setcap cap_net_raw+ep PROGRAM`), or use a UDP socket as the source, which needs no "
      "privilege",
      interface.name, base::error_text());
}

InterfaceSource::InterfaceSource(const Interface& interface, bool promiscuous)
    : interface_(interface), sender_(open_packet_socket(interface)) {
  info.name = interface.name;
  info.link = interface.is_ethernet ? LinkType::ethernet : LinkType::raw_ip;
  info.mac_address = interface.mac_address;
  info.send_size =
      interface.is_loopback ? kDefaultSendSize : interface.mtu + (interface.is_ethernet ? 18 : 0);
  const packet_mreq membership{interface.index, PACKET_MR_PROMISC, 0, {}};
  if (promiscuous && !set_option(sender_.get(), SOL_PACKET, PACKET_ADD_MEMBERSHIP, membership)) {
    base::fail("cannot make {} promiscuous: {}; do without", interface.name, base::error_text());
  }
}

Sent InterfaceSource::send(std::span<const Packet> frames) {
  std::array<mmsghdr, kBurst> messages;
  std::array<iovec, kBurst> pieces;
  std::array<sockaddr_ll, kBurst> targets;
  for (std::size_t i = 0; i < frames.size(); ++i) {
    targets[i] = {AF_PACKET, 0, interface_.index, 0, 0, 0, {}};
    if (!interface_.is_ethernet) {
      const bool is_v6 = load_u8(frames[i].data) >> 4 == 6;
      targets[i].sll_protocol = htons(is_v6 ? kEtherTypeIpv6 : kEtherTypeIpv4);
    }
    pieces[i] = {const_cast<std::byte*>(frames[i].data), frames[i].length};
    messages[i] = {{&targets[i], sizeof targets[i], &pieces[i], 1, nullptr, 0, 0}, 0};
  }
  return send_messages(sender_.get(), std::span(messages).first(frames.size()));
}

void InterfaceSource::check() {
  // An interface that went down may come up again, but the error would end every sleep till then.
  int error = 0;
  for (const int descriptor : descriptors) get_option(descriptor, SOL_SOCKET, SO_ERROR, error);
  ifreq request{};
  request.ifr_ifindex = interface_.index;
  if (::ioctl(sender_.get(), SIOCGIFNAME, &request) == 0 || errno != ENODEV) return;
  info.state = PacketPortInfo::State::failed;
  info.problem = fmt::format("the interface {} has gone; open it again once it is back", info.name);
}

std::unique_ptr<Source> open_interface(const PacketPortOptions& options, Rules& rules,
                                       LogLevel log) {
  const Interface interface = Interface::find(std::string(base::trim(options.interface)));
  rules.compile(pcap_without_source(interface.is_ethernet ? DLT_EN10MB : DLT_RAW).get());
  if (options.source == PacketSource::packet_socket) return open_packet_ring(interface, options);
  const char* unsuited = why_not_xdp(interface, options);
  if (unsuited != nullptr && options.source == PacketSource::xdp) {
    base::fail("cannot use AF_XDP on {}: {}; use a packet socket", interface.name, unsuited);
  }
  std::string reason = unsuited != nullptr ? unsuited : "";
  try {
    if (unsuited == nullptr) return open_xdp(interface, options, rules);
  } catch (const Error& error) {
    if (options.source == PacketSource::xdp) throw;
    reason = error.what();
  }
  std::unique_ptr<Source> source = open_packet_ring(interface, options);
  source->info.detail += "; not AF_XDP: " + reason;
  if (std::ranges::any_of(rules.all(), [](const PacketRule& rule) { return rule.queues == 0; })) {
    base::log(log, LogLevel::warning,
              fmt::format("the host still gets the packets that rules drop on {}, since AF_XDP is "
                          "not in use: {}",
                          interface.name, reason));
  }
  return source;
}

}  // namespace wv::packets
