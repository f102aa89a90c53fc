// Answers ping for one address that the host does not own, and so also ARP or neighbour discovery.
#pragma once

#include <cstdint>

#include "warpverbs/packet_checksums.hpp"
#include "warpverbs/packet_sender.hpp"

namespace wv::cli {

struct PingResponder {
  enum class Answer : std::uint8_t { none, echo, rest_of_echo, neighbour };

  /// From one thread, for an Ethernet or raw IP packet. Says what it has queued.
  WV_HOST_DEVICE WV_INLINE Answer answer(const Packet& packet, const PacketHeaders& headers) const {
    const Answer kind = version == 0 ? Answer::none : question(packet, headers);
    if (kind == Answer::none) return kind;
    const SendBatch batch = sender.reserve(Thread(), 1);
    if (batch.size() == 0) return Answer::none;
    const std::uint32_t length = write(kind, packet, headers, batch.frame(0), batch.capacity());
    batch.set(0, length);
    batch.commit(Thread());
    return length != 0 ? kind : Answer::none;
  }

  PacketSender sender;
  std::uint8_t version = 0;  ///< Of IP; zero to answer nothing.
  std::byte address[16] = {};
  std::uint64_t mac_address = 0;

 private:
  static constexpr std::uint32_t kArpSize = 28;
  static constexpr std::uint32_t kSolicitation = 135, kAdvertisement = 136;

  WV_HOST_DEVICE std::uint32_t address_size() const { return version == 4 ? 4 : 16; }

  WV_HOST_DEVICE bool is_mine(const std::byte* at) const {
    for (std::uint32_t i = 0; i < address_size(); ++i) {
      if (at[i] != address[i]) return false;
    }
    return true;
  }

  WV_HOST_DEVICE static void put(std::byte* to, const std::byte* from, std::uint32_t size) {
    for (std::uint32_t i = 0; i < size; ++i) to[i] = from[i];
  }

  WV_HOST_DEVICE void put_mac_address(std::byte* to) const {
    store_be16(to, static_cast<std::uint32_t>(mac_address >> 32));
    store_be32(to + 2, static_cast<std::uint32_t>(mac_address));
  }

  WV_HOST_DEVICE WV_INLINE Answer question(const Packet& packet,
                                           const PacketHeaders& headers) const {
    const std::byte* payload = packet.data + headers.payload_offset;
    if (headers.truncated || headers.malformed) return Answer::none;
    if (headers.ether_type == kEtherTypeArp) {
      // Ethernet and IPv4, their sizes, and a request.
      const bool asks = version == 4 && headers.payload_length >= kArpSize &&
                        load_be32(payload) == 0x00010800 && load_be32(payload + 4) == 0x06040001;
      return asks && is_mine(payload + 24) ? Answer::neighbour : Answer::none;
    }
    const auto icmp = version == 4 ? TransportProtocol::icmp : TransportProtocol::icmpv6;
    if (headers.ip_version != version || headers.ip_protocol != static_cast<std::uint8_t>(icmp) ||
        headers.final_destination_offset != headers.destination_offset ||
        !verify_checksums(packet, headers)) {
      return Answer::none;
    }
    if (version == 6 && headers.icmp_type == kSolicitation) {
      // An unspecified source is a host that tests whether the address is free, and wants no
      // answer.
      const bool asks = packet.link == LinkType::ethernet && headers.payload_length >= 16 &&
                        load_be32(packet.data + headers.source_offset) != 0;
      return asks && is_mine(payload) ? Answer::neighbour : Answer::none;
    }
    if (!is_mine(packet.data + headers.destination_offset)) return Answer::none;
    if (headers.fragment_offset != 0) return Answer::rest_of_echo;
    return headers.icmp_type == (version == 4 ? 8 : 128) ? Answer::echo : Answer::none;
  }

  /// The answer begins as a copy of the question, VLAN tags and all. Zero if it does not fit.
  WV_HOST_DEVICE WV_INLINE std::uint32_t write(Answer kind, const Packet& packet,
                                               const PacketHeaders& headers, std::byte* frame,
                                               std::uint32_t capacity) const {
    constexpr std::uint32_t kAdvertisementSize = 40 + 32;
    const bool advertises = kind == Answer::neighbour && version == 6;
    const std::uint32_t length = advertises ? headers.network_offset + kAdvertisementSize
                                            : headers.payload_offset + headers.payload_length;
    if (length > capacity) return 0;
    detail::copy_across(0, 1, reinterpret_cast<detail::Word>(frame),
                        reinterpret_cast<detail::Word>(packet.data),
                        advertises ? headers.network_offset + 40 : length);
    if (packet.link == LinkType::ethernet) {
      put(frame, packet.data + 6, 6);
      put_mac_address(frame + 6);
    }
    std::byte* network = frame + headers.network_offset;
    if (headers.ether_type == kEtherTypeArp) {
      store_be16(network + 6, 2);
      put_mac_address(network + 8);
      put(network + 14, address, 4);
      put(network + 18, packet.data + headers.network_offset + 8, 10);
      return length;
    }
    // Exchanging the addresses changes no checksum.
    put(frame + headers.destination_offset, packet.data + headers.source_offset, address_size());
    put(frame + headers.source_offset, address, address_size());
    if (advertises) {
      store_be32(network + 4, 32 << 16 | 58 << 8 | 255);  // Length, ICMPv6, hop limit.
      store_be32(network + 40, kAdvertisement << 24);
      store_be32(network + 44, 0x60000000);  // Solicited, and overrides.
      put(network + 48, address, 16);
      store_be16(network + 64, 0x0201);  // The target's link address.
      put_mac_address(network + 66);
      fill_checksums(frame, length);
    } else if (kind == Answer::echo) {
      // An update, unlike a new sum, also serves a long ping that comes in fragments.
      const std::byte* request = packet.data + headers.transport_offset;
      const auto reply = static_cast<std::uint16_t>(version == 4 ? 0 : 129 << 8);
      const std::uint16_t sum = update_checksum(load_be16(request + 2), load_be16(request), reply);
      store_be16(frame + headers.transport_offset, reply);
      store_be16(frame + headers.transport_offset + 2, sum != 0 ? sum : 0xffff);
    }
    return length;
  }
};

}  // namespace wv::cli
