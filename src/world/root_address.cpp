#include "world/root_address.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "base/fail.hpp"
#include "base/ip_address.hpp"
#include "base/text.hpp"
#include "warpverbs/world.hpp"

namespace wv::world {
namespace {

constexpr std::size_t kMaxHostNameSize = 253;

bool is_host(std::string_view text) {
  const auto in_name = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_';
  };
  return base::IpAddress::parse(text) ||
         (text.size() <= kMaxHostNameSize && std::ranges::all_of(text, in_name));
}

std::vector<std::uint16_t> derive_ports(std::string_view job) {
  if (job.empty()) return {kRootPorts.first};
  constexpr std::uint32_t kRange = kRootPorts.last - kRootPorts.first + 1;
  const std::uint32_t start = stable_hash(job) % kRange;
  std::vector<std::uint16_t> ports(kDerivedPorts);
  for (std::uint32_t i = 0; i < kDerivedPorts; ++i) {
    ports[i] = static_cast<std::uint16_t>(kRootPorts.first + (start + i) % kRange);
  }
  return ports;
}

}  // namespace

RootAddress RootAddress::parse(std::string_view root, std::string_view job) {
  std::string_view hosts = base::trim(root);
  RootAddress address;
  // The colons of an IPv6 address without brackets start no port.
  const std::string_view last = base::trim(hosts.substr(hosts.rfind(',') + 1));
  if (last.find(':') != std::string_view::npos && !base::IpAddress::parse(last)) {
    const std::size_t colon = hosts.rfind(':');
    address.ports = {static_cast<std::uint16_t>(
        base::parse_count("the port of WARPVERBS_RENDEZVOUS", hosts.substr(colon + 1), 0, 65535))};
    hosts = hosts.substr(0, colon);
  } else {
    address.ports = derive_ports(job);
  }

  const std::vector<std::string_view> names = base::split(hosts, ',');
  if (names.empty() || names.size() > kMaxRootHosts || !std::ranges::all_of(names, is_host)) {
    base::fail(
        "WARPVERBS_RENDEZVOUS: {} does not say where rank 0 listens. Write \"host\", \"host:port\" "
        "or "
        "\"[fd00::1]:port\", with commas between at most {} hosts.",
        base::quote(root), kMaxRootHosts);
  }
  address.hosts.assign(names.begin(), names.end());
  return address;
}

std::string RootAddress::to_string() const {
  return fmt::format("{} (TCP port{} {})", fmt::join(hosts, " or "), ports.size() > 1 ? "s" : "",
                     fmt::join(ports, ", "));
}

std::uint32_t stable_hash(std::string_view text) {
  std::uint32_t hash = 2166136261U;  // FNV-1a.
  for (const char c : text) hash = (hash ^ static_cast<std::uint8_t>(c)) * 16777619U;
  return hash ^ (hash >> 16);
}

}  // namespace wv::world
