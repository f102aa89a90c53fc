// A packet socket's ring. Version 2 hands over each packet at once, where 3 waits to fill a block.
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>

#include <array>
#include <bit>
#include <cstring>

#include "packets/interface.hpp"
#include "packets/sockets.hpp"
#include "warpverbs/packet_headers.hpp"

namespace wv::packets {
namespace {

class PacketRingSource final : public InterfaceSource {
 public:
  PacketRingSource(const Interface& interface, const PacketPortOptions& options)
      : InterfaceSource(interface, options.promiscuous),
        socket_(open_packet_socket(interface)),
        slot_size_(std::bit_ceil(std::min(interface.longest_frame(), kDefaultSendSize) + 128)) {
    constexpr std::uint32_t kBlock = 64U << 10;
    const auto blocks = static_cast<std::uint32_t>(options.source_buffer / kBlock);
    slots_ = blocks * (kBlock / slot_size_);
    const auto require = [&](bool worked) {
      if (worked) return;
      base::fail("cannot set up a packet socket on {}: {}; it needs Linux 4.20, and {} of memory",
                 interface.name, base::error_text(), base::format_size(options.source_buffer));
    };
    const auto set = [&](int name, const auto& value) {
      require(set_option(socket_.get(), SOL_PACKET, name, value));
    };
    set(PACKET_VERSION, int{TPACKET_V2});
    set(PACKET_RESERVE, kTagSize);
    // A packet that offloads have made longer than a slot is also queued whole.
    set(PACKET_COPY_THRESH, 1);
    ask_for_receive_buffer(socket_.get(), options.source_buffer);
    // On loopback each packet also comes in.
    if (!options.outgoing || interface.is_loopback) set(PACKET_IGNORE_OUTGOING, 1);
    set(PACKET_RX_RING, tpacket_req{kBlock, blocks, slot_size_, slots_});
    ring_ = map_memory(std::size_t{blocks} * kBlock, socket_.get());
    const sockaddr_ll address{AF_PACKET, htons(ETH_P_ALL), interface.index, 0, 0, 0, {}};
    require(::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) ==
            0);
    descriptors = {socket_.get()};
    info.source = PacketSource::packet_socket;
    info.detail = "copies packets, so the host still gets them all";
  }

  std::span<const Packet> next() override {
    for (; held_ != 0; --held_, first_ = (first_ + 1) % slots_) {
      __atomic_store_n(&slot(0)->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
    }
    for (bool is_long = false; held_ < std::min<std::size_t>(kBurst, slots_) && !is_long; ++held_) {
      tpacket2_hdr* header = slot(held_);
      const std::uint32_t status = __atomic_load_n(&header->tp_status, __ATOMIC_ACQUIRE);
      if ((status & TP_STATUS_USER) == 0) break;
      is_long = (status & TP_STATUS_COPY) != 0;
      packets_[held_] = read(header, status);
    }
    return std::span(packets_).first(held_);
  }

  void stop() override { refuse_new_packets(socket_.get()); }

  void count(PacketCounters& counters) override {
    tpacket_stats since_last{};
    get_option(socket_.get(), SOL_PACKET, PACKET_STATISTICS, since_last);
    counters.dropped_by_source = dropped_ += since_last.tp_drops;
  }

 private:
  static constexpr std::uint32_t kTagSize = 4;

  tpacket2_hdr* slot(std::uint32_t ahead) const {
    const std::size_t index = (first_ + ahead) % slots_;
    return reinterpret_cast<tpacket2_hdr*>(ring_.get() + index * slot_size_);
  }

  Packet read(tpacket2_hdr* header, std::uint32_t status) {
    std::byte* data = reinterpret_cast<std::byte*>(header) + header->tp_mac;
    std::uint32_t length = header->tp_snaplen;
    if ((status & TP_STATUS_COPY) != 0) {
      std::byte* room = whole_.get() + kTagSize;
      const auto receive = [&] {
        return ::recv(socket_.get(), room, kMaxPacketSize - kTagSize, MSG_DONTWAIT);
      };
      ssize_t size = receive();
      if (size < 0) size = receive();  // An old error comes first, and the packet must not stay.
      if (size > 0) data = room, length = static_cast<std::uint32_t>(size);
    }
    std::uint32_t tag = 0;
    // Linux has moved the outer VLAN tag out of the frame.
    if ((status & TP_STATUS_VLAN_VALID) != 0 && info.link == LinkType::ethernet && length >= 12) {
      tag = kTagSize;
      std::memmove(data - tag, data, 12);
      const bool has_type = (status & TP_STATUS_VLAN_TPID_VALID) != 0;
      store_be16(data + 8, has_type ? header->tp_vlan_tpid : ETH_P_8021Q);
      store_be16(data + 10, header->tp_vlan_tci);
    }
    return {data - tag,
            length + tag,
            header->tp_len + tag,
            nanoseconds_of(header->tp_sec, header->tp_nsec),
            0,
            info.link};
  }

  const base::FileDescriptor socket_;
  const std::uint32_t slot_size_;
  std::uint32_t slots_ = 0;
  Mapping ring_;
  const Mapping whole_ = map_memory(kMaxPacketSize);
  std::uint32_t first_ = 0;
  std::uint32_t held_ = 0;
  std::array<Packet, kBurst> packets_;
  std::uint64_t dropped_ = 0;
};

}  // namespace

std::unique_ptr<Source> open_packet_ring(const Interface& interface,
                                         const PacketPortOptions& options) {
  return std::make_unique<PacketRingSource>(interface, options);
}

}  // namespace wv::packets
