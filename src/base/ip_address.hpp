#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

namespace wv::base {

/// An IPv4 or IPv6 address, held as a RoCEv2 GID holds it: IPv4 as ::ffff:a.b.c.d.
struct IpAddress {
  std::array<std::uint8_t, 16> bytes{};

  /// Numeric text only, with or without brackets round IPv6.
  static std::optional<IpAddress> parse(std::string_view text);

  bool is_v4() const;
  bool is_loopback() const;
  bool is_link_local() const;
  bool is_unicast() const;  ///< Names one host: no wildcard, multicast or broadcast address.
  std::string to_string() const;
  /// The default would call the C library, for every packet.
  bool operator==(const IpAddress& other) const {
    return std::memcmp(bytes.data(), other.bytes.data(), sizeof bytes) == 0;
  }
};

struct SocketAddress {
  IpAddress ip;
  std::uint16_t port = 0;

  static SocketAddress from_native(const sockaddr& address);

  /// Returns the length used. `scope` is the interface index, for link-local IPv6.
  socklen_t to_native(sockaddr_storage& address, std::uint32_t scope = 0) const;

  /// "10.0.0.1:4791" or "[fd00::1]:4791".
  std::string to_string() const;
  bool operator==(const SocketAddress&) const = default;
};

}  // namespace wv::base
