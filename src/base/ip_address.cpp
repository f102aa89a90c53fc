#include "base/ip_address.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <netinet/in.h>

#include <cstring>

namespace wv::base {
namespace {

constexpr std::array<std::uint8_t, 12> kV4Prefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

IpAddress from_v4(const in_addr& address) {
  IpAddress ip;
  std::memcpy(ip.bytes.data(), kV4Prefix.data(), kV4Prefix.size());
  std::memcpy(&ip.bytes[kV4Prefix.size()], &address, sizeof address);
  return ip;
}

}  // namespace

std::optional<IpAddress> IpAddress::parse(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  const std::string bare(bracketed ? text.substr(1, text.size() - 2) : text);
  if (in_addr v4{}; !bracketed && inet_pton(AF_INET, bare.c_str(), &v4) == 1) return from_v4(v4);
  if (IpAddress ip; inet_pton(AF_INET6, bare.c_str(), ip.bytes.data()) == 1) return ip;
  return std::nullopt;
}

bool IpAddress::is_v4() const {
  return std::memcmp(bytes.data(), kV4Prefix.data(), kV4Prefix.size()) == 0;
}

bool IpAddress::is_loopback() const {
  if (is_v4()) return bytes[12] == 127;
  return std::memcmp(bytes.data(), &in6addr_loopback, bytes.size()) == 0;
}

bool IpAddress::is_link_local() const {
  if (is_v4()) return bytes[12] == 169 && bytes[13] == 254;
  return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
}

bool IpAddress::is_unicast() const {
  if (is_v4()) return bytes[12] != 0 && (bytes[12] & 0xf0) != 0xe0 && bytes[12] != 0xff;
  return bytes[0] != 0xff && *this != IpAddress();
}

std::string IpAddress::to_string() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(is_v4() ? AF_INET : AF_INET6, &bytes[is_v4() ? kV4Prefix.size() : 0], text.data(),
            text.size());
  return text.data();
}

SocketAddress SocketAddress::from_native(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    sockaddr_in v4{};
    std::memcpy(&v4, &address, sizeof v4);
    return {from_v4(v4.sin_addr), ntohs(v4.sin_port)};
  }
  SocketAddress result;
  if (address.sa_family == AF_INET6) {
    const auto& v6 = reinterpret_cast<const sockaddr_in6&>(address);
    std::memcpy(result.ip.bytes.data(), &v6.sin6_addr, result.ip.bytes.size());
    result.port = ntohs(v6.sin6_port);
  }
  return result;
}

socklen_t SocketAddress::to_native(sockaddr_storage& address, std::uint32_t scope) const {
  address = {};
  if (ip.is_v4()) {
    sockaddr_in v4{};
    v4.sin_family = AF_INET;
    v4.sin_port = htons(port);
    std::memcpy(&v4.sin_addr, &ip.bytes[kV4Prefix.size()], sizeof v4.sin_addr);
    std::memcpy(&address, &v4, sizeof v4);
    return sizeof v4;
  }
  sockaddr_in6 v6{};
  v6.sin6_family = AF_INET6;
  v6.sin6_port = htons(port);
  v6.sin6_scope_id = ip.is_link_local() ? scope : 0;
  std::memcpy(&v6.sin6_addr, ip.bytes.data(), ip.bytes.size());
  std::memcpy(&address, &v6, sizeof v6);
  return sizeof v6;
}

std::string SocketAddress::to_string() const {
  if (ip.is_v4()) return fmt::format("{}:{}", ip.to_string(), port);
  return fmt::format("[{}]:{}", ip.to_string(), port);
}

}  // namespace wv::base
