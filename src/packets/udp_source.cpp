// A UDP socket. Datagrams are given the headers of a frame, so that kernels see one format.
#include <linux/sock_diag.h>
#include <netinet/in.h>

#include <array>
#include <cstring>

#include "base/ip_address.hpp"
#include "packets/interface.hpp"
#include "packets/sockets.hpp"
#include "warpverbs/packet_checksums.hpp"

namespace wv::packets {
namespace {

base::SocketAddress parse_udp_address(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  const bool has_host = colon != std::string_view::npos;
  const std::string host = base::to_lower(base::trim(text.substr(0, has_host ? colon : 0)));
  const auto ip = base::IpAddress::parse(host.empty()          ? "0.0.0.0"
                                         : host == "localhost" ? "127.0.0.1"
                                                               : host);
  if (!ip || (!ip->is_v4() && !host.starts_with('['))) {
    base::fail("{} is no UDP address; write it like 0.0.0.0:5000, [::1]:5000 or 239.1.2.3:5000",
               base::quote(text));
  }
  const std::uint64_t port =
      base::parse_count(fmt::format("the port of the UDP address {}", base::quote(text)),
                        text.substr(has_host ? colon + 1 : 0), 0, 65535);
  return {*ip, static_cast<std::uint16_t>(port)};
}

class UdpSource final : public Source {
 public:
  explicit UdpSource(const PacketPortOptions& options)
      : local_(parse_udp_address(options.udp)),
        is_v4_(local_.ip.is_v4()),
        socket_(::socket(is_v4_ ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
    require(socket_.get() >= 0, "check that this host has that version of IP");
    const bool is_group = is_v4_ ? local_.ip.bytes[12] >> 4 == 0xe : local_.ip.bytes[0] == 0xff;
    if (const std::string name(base::trim(options.interface)); !name.empty()) {
      if (!is_group && (is_v4_ || !local_.ip.is_link_local())) {
        base::fail("{} is no multicast group, so it takes no interface; give one or the other",
                   local_.ip.to_string());
      }
      scope_ = Interface::find(name).index;
    }
    const std::uint64_t granted = ask_for_receive_buffer(socket_.get(), options.source_buffer);
    set_option(socket_.get(), SOL_SOCKET, SO_TIMESTAMPNS, 1);
    set_option(socket_.get(), level(), is_v4_ ? IP_PKTINFO : IPV6_RECVPKTINFO, 1);
    if (!is_v4_) set_option(socket_.get(), IPPROTO_IPV6, IPV6_V6ONLY, 1);
    if (is_group) set_option(socket_.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    bind();
    if (is_group) join();
    for (std::size_t i = 0; i < kBurst; ++i) {
      pieces_[i] = {buffers_.get() + i * kStride + kHeadroom, kStride - kHeadroom};
    }
    descriptors = {socket_.get()};
    info.source = PacketSource::udp;
    info.name = local_.to_string();
    info.send_size = kDefaultSendSize;
    info.detail = "a socket with a buffer of " + base::format_size(granted);
    if (granted + 1 < options.source_buffer) info.detail += "; raise net.core.rmem_max for more";
  }

  std::span<const Packet> next() override {
    for (std::size_t i = 0; i < used_; ++i) {
      messages_[i].msg_hdr = {
          &senders_[i], sizeof senders_[i], &pieces_[i], 1, &notes_[i], sizeof notes_[i], 0};
    }
    const int count = ::recvmmsg(socket_.get(), messages_.data(), kBurst, MSG_DONTWAIT, nullptr);
    used_ = static_cast<std::size_t>(std::max(count, 0));
    for (std::size_t i = 0; i < used_; ++i) packets_[i] = frame_of(messages_[i]);
    return std::span(packets_).first(used_);
  }

  /// Sends each frame's UDP payload to the address and port in its headers.
  Sent send(std::span<const Packet> frames) override {
    std::array<mmsghdr, kBurst> messages;
    std::array<iovec, kBurst> pieces;
    std::array<sockaddr_storage, kBurst> targets;
    std::size_t count = 0;
    for (const Packet& frame : frames) {
      const PacketHeaders headers = parse_headers(frame);
      if (headers.transport != TransportProtocol::udp || !headers.has_transport_header ||
          headers.malformed || headers.is_fragment || (headers.ip_version == 4) != is_v4_) {
        break;
      }
      base::SocketAddress to{local_.ip, headers.destination_port};
      std::memcpy(&to.ip.bytes[is_v4_ ? 12 : 0], frame.data + headers.destination_offset,
                  headers.address_size());
      pieces[count] = {const_cast<std::byte*>(frame.data + headers.payload_offset),
                       headers.payload_length};
      const socklen_t size = to.to_native(targets[count], scope_);
      messages[count] = {{&targets[count], size, &pieces[count], 1, nullptr, 0, 0}, 0};
      ++count;
    }
    return count == 0 ? Sent{0, 1} : send_messages(socket_.get(), std::span(messages).first(count));
  }

  /// Linux counts what the filter refuses as dropped, so the count ends here.
  void stop() override {
    PacketCounters last;
    count(last);
    stopped_ = true;
    refuse_new_packets(socket_.get());
  }

  void count(PacketCounters& counters) override {
    std::array<std::uint32_t, SK_MEMINFO_VARS> memory{};
    if (!stopped_ && get_option(socket_.get(), SOL_SOCKET, SO_MEMINFO, memory)) {
      dropped_ += memory[SK_MEMINFO_DROPS] - static_cast<std::uint32_t>(dropped_);
    }
    counters.dropped_by_source = dropped_;
  }

 private:
  static constexpr std::size_t kHeadroom = 64;
  static constexpr std::size_t kStride = kHeadroom + (64U << 10);

  struct alignas(cmsghdr) Notes {
    std::byte bytes[CMSG_SPACE(sizeof(timespec)) + CMSG_SPACE(sizeof(in6_pktinfo))];
  };

  int level() const { return is_v4_ ? IPPROTO_IP : IPPROTO_IPV6; }

  void require(bool worked, const char* remedy) const {
    if (worked) return;
    const int error = errno;
    base::fail("cannot receive on UDP {}: {}; {}", local_.to_string(), base::error_text(error),
               remedy);
  }

  void bind() {
    sockaddr_storage native{};
    socklen_t size = local_.to_native(native);
    if (!is_v4_) reinterpret_cast<sockaddr_in6&>(native).sin6_scope_id = scope_;
    auto* address = reinterpret_cast<sockaddr*>(&native);
    const bool bound = ::bind(socket_.get(), address, size) == 0;
    require(bound, errno == EADDRINUSE ? "end the program that has the port, or take another"
                   : errno == EACCES   ? "use a port from 1024 up, or run as root"
                   : errno == EINVAL   ? "name the interface as well"
                                       : "use an address of this host, or 0.0.0.0");
    ::getsockname(socket_.get(), address, &size);
    local_ = base::SocketAddress::from_native(*address);
  }

  void join() {
    group_req request{};
    request.gr_interface = scope_;
    local_.to_native(request.gr_group);
    require(set_option(socket_.get(), level(), MCAST_JOIN_GROUP, request),
            "name the interface on which to join the group");
    if (is_v4_) {
      set_option(socket_.get(), level(), IP_MULTICAST_IF, ip_mreqn{{}, {}, scope_});
    } else {
      set_option(socket_.get(), level(), IPV6_MULTICAST_IF, scope_);
    }
  }

  /// The MAC addresses and the UDP checksum, which Linux has verified, are zero.
  Packet frame_of(mmsghdr& message) const {
    msghdr& header = message.msg_hdr;
    const std::uint32_t ip_size = is_v4_ ? 20 : 40;
    const std::uint32_t address_size = is_v4_ ? 4 : 16;
    const std::uint32_t udp_size = 8 + message.msg_len;
    std::byte* udp = static_cast<std::byte*>(header.msg_iov->iov_base) - 8;
    std::byte* ip = udp - ip_size;
    std::byte* frame = ip - 14;
    std::memset(frame, 0, 14 + ip_size + 8);
    Packet packet{frame, 14 + ip_size + udp_size, 14 + ip_size + udp_size};
    for (cmsghdr* note = CMSG_FIRSTHDR(&header); note != nullptr;
         note = CMSG_NXTHDR(&header, note)) {
      if (note->cmsg_level == SOL_SOCKET) {
        timespec time{};
        std::memcpy(&time, CMSG_DATA(note), sizeof time);
        packet.timestamp = nanoseconds_of(time.tv_sec, time.tv_nsec);
      } else {
        const std::size_t offset = is_v4_ ? offsetof(in_pktinfo, ipi_addr) : 0;
        std::memcpy(udp - address_size, CMSG_DATA(note) + offset, address_size);
      }
    }
    const auto from = base::SocketAddress::from_native(*static_cast<sockaddr*>(header.msg_name));
    std::memcpy(udp - 2 * address_size, &from.ip.bytes[16 - address_size], address_size);
    constexpr std::uint32_t kHops = 64;
    if (is_v4_) {
      store_be16(frame + 12, kEtherTypeIpv4);
      store_be32(ip, 0x45000000 | (ip_size + udp_size));
      store_be16(ip + 8, kHops << 8 | IPPROTO_UDP);
      store_be16(ip + 10, Checksum().add(ip, ip_size).value());
    } else {
      store_be16(frame + 12, kEtherTypeIpv6);
      store_be16(ip, 0x6000);
      store_be32(ip + 4, udp_size << 16 | IPPROTO_UDP << 8 | kHops);
    }
    store_be16(udp, from.port);
    store_be16(udp + 2, local_.port);
    store_be16(udp + 4, udp_size);
    return packet;
  }

  base::SocketAddress local_;
  const bool is_v4_;
  const base::FileDescriptor socket_;
  int scope_ = 0;
  const Mapping buffers_ = map_memory(kBurst * kStride);
  std::array<mmsghdr, kBurst> messages_{};
  std::array<iovec, kBurst> pieces_{};
  std::array<sockaddr_in6, kBurst> senders_{};
  std::array<Notes, kBurst> notes_{};
  std::array<Packet, kBurst> packets_;
  std::size_t used_ = kBurst;  ///< Messages whose lengths the last call changed.
  std::uint64_t dropped_ = 0;
  bool stopped_ = false;
};

}  // namespace

std::unique_ptr<Source> open_udp(const PacketPortOptions& options, Rules& rules) {
  rules.compile(pcap_without_source(DLT_EN10MB).get());
  return std::make_unique<UdpSource>(options);
}

}  // namespace wv::packets
