// The addresses and names that people give a target and its hosts.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/ip_address.hpp"

namespace wv::storage {

struct HostAndPort {
  std::string host;
  std::uint16_t port = 0;
};

/// HOST, HOST:PORT, :PORT, or an IPv6 address with brackets if it has a port. The port defaults to
/// 4420. These all throw an `Error` that starts with `what`.
HostAndPort split_address(std::string_view what, std::string_view text);
base::IpAddress resolve_host(std::string_view what, const std::string& host);
std::string checked_nqn(std::string_view what, std::string_view text);

/// This host's address on the route to `peer`. It sends nothing.
base::IpAddress source_towards(const base::IpAddress& peer);

std::string default_host_nqn();

/// The same for the same text, in every process and release.
std::array<std::byte, 16> uuid_of(std::string_view text);

}  // namespace wv::storage
