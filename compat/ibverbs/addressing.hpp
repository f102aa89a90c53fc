// How GIDs and queue pair numbers name a process.
//
// On an address that processes share, each takes the next free UDP port from 4791, and its queue
// pair numbers say which:  | port - 4791: 5 bits | random: 11 bits | lane: 4 bits | 0xd |.
#pragma once

#include <infiniband/verbs.h>

#include <bit>
#include <cstdint>

#include "base/ip_address.hpp"
#include "wire/packet.hpp"

namespace wv::ibverbs {

inline constexpr std::uint32_t kNumberMask = 0xffffff;
inline constexpr std::uint32_t kPortShift = 19;
inline constexpr std::uint32_t kPorts = 32;
inline constexpr std::uint32_t kOwnBits = (1U << kPortShift) - 1;
/// Keeps most of the high numbers that other NICs choose from being read as a port.
inline constexpr std::uint32_t kNumberTag = 0xd;

constexpr std::uint32_t port_offset_of(std::uint32_t number) {
  const bool ours = (number & 0xf) == kNumberTag || (number & kOwnBits) == wire::kManagementQueue;
  return ours ? (number & kNumberMask) >> kPortShift : 0;
}

constexpr std::uint16_t udp_port_of(std::uint32_t number) {
  return static_cast<std::uint16_t>(wire::kRocePort + port_offset_of(number));
}

inline ibv_gid gid_of(const base::IpAddress& ip) { return std::bit_cast<ibv_gid>(ip.bytes); }
inline base::IpAddress ip_of(const ibv_gid& gid) { return std::bit_cast<base::IpAddress>(gid); }

inline bool is_multicast(const base::IpAddress& ip) {
  return ip.is_v4() ? ip.bytes[12] >> 4 == 0xe : ip.bytes[0] == 0xff;
}

/// FNV-1a, which every process and release computes alike.
template <class Bytes>
std::uint64_t hash_of(const Bytes& bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const auto byte : bytes) hash = (hash ^ static_cast<std::uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

/// The IP group that carries a multicast GID. On IPv4, an InfiniBand one is hashed into 239/8.
base::IpAddress group_of(const ibv_gid& gid, bool ipv4);

}  // namespace wv::ibverbs
