// IP packets, pcap files and the ICRC done the slow and plain way, to judge the library by.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/ip_address.hpp"

namespace wv::test {

using Bytes = std::vector<std::byte>;

inline Bytes copy_of(std::span<const std::byte> bytes) { return {bytes.begin(), bytes.end()}; }

inline Bytes random_bytes(std::size_t size, std::uint32_t seed = 1) {
  std::minstd_rand random(seed);
  Bytes bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random() >> 8);
  return bytes;
}

inline base::IpAddress ip(const std::string& text) {
  return base::IpAddress::parse(text).value_or(base::IpAddress());
}

inline std::uint32_t little_endian(std::span<const std::byte> bytes) {
  std::uint32_t word = 0;
  for (std::size_t i = 0; i < 4; ++i) word |= static_cast<std::uint32_t>(bytes[i]) << (8 * i);
  return word;
}

/// An IPv4 or IPv6 packet without options that holds a UDP datagram.
struct IpPacket {
  Bytes bytes;

  std::uint16_t word_at(std::size_t at) const {
    return static_cast<std::uint16_t>(static_cast<int>(bytes.at(at)) << 8 |
                                      static_cast<int>(bytes.at(at + 1)));
  }
  bool is_v4() const { return word_at(0) >> 12 == 4; }
  std::size_t udp_start() const { return is_v4() ? 20 : 40; }
  std::uint16_t id() const { return is_v4() ? word_at(4) : 0; }
  std::span<const std::byte> payload() const { return std::span(bytes).subspan(udp_start() + 8); }
  base::SocketAddress source() const { return end(0); }
  base::SocketAddress destination() const { return end(1); }
  std::uint32_t carried_icrc() const { return little_endian(payload().last(4)); }

  /// A bit at a time, over a masked copy of the whole packet.
  std::uint32_t reference_icrc() const {
    Bytes masked(8, std::byte{0xff});
    for (std::size_t i = 0; i + 4 < bytes.size(); ++i) masked.push_back(bytes[i]);
    const std::span<std::byte> packet = std::span(masked).subspan(8);
    using Offsets = std::vector<std::size_t>;
    for (const std::size_t at : is_v4() ? Offsets{1, 8, 10, 11} : Offsets{1, 2, 3, 7}) {
      packet[at] = std::byte{0xff};
    }
    if (!is_v4()) packet[0] |= std::byte{0x0f};
    for (const std::size_t at : Offsets{6, 7, 12}) packet[udp_start() + at] = std::byte{0xff};
    std::uint32_t crc = 0xffffffff;
    for (const std::byte byte : masked) {
      crc ^= static_cast<std::uint32_t>(byte);
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0xedb88320 : 0);
    }
    return ~crc;
  }

 private:
  base::SocketAddress end(std::size_t which) const {
    base::SocketAddress address{ip("0.0.0.0"), word_at(udp_start() + 2 * which)};
    const std::size_t size = is_v4() ? 4 : 16;
    for (std::size_t i = 0; i < size; ++i) {
      address.ip.bytes[16 - size + i] =
          static_cast<std::uint8_t>(bytes[udp_start() - (2 - which) * size + i]);
    }
    return address;
  }
};

/// The packets of a little-endian pcap file of Ethernet frames.
inline std::vector<IpPacket> read_capture(const std::string& path) {
  Bytes file(std::filesystem::file_size(path));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(file.data()), static_cast<std::streamsize>(file.size()));
  std::vector<IpPacket> packets;
  for (auto rest = std::span(file).subspan(24); !rest.empty();) {
    const std::size_t size = little_endian(rest.subspan(8));
    if (16 + size > rest.size()) throw std::runtime_error(path + " ends inside a record");
    packets.push_back({copy_of(rest.subspan(16, size).subspan(14))});
    rest = rest.subspan(16 + size);
  }
  return packets;
}

}  // namespace wv::test
