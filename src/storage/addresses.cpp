#include "storage/addresses.hpp"

#include <netdb.h>

#include <algorithm>
#include <fstream>
#include <memory>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "link/socket.hpp"
#include "storage/nvme.hpp"
#include "wire/packet.hpp"

namespace wv::storage {

HostAndPort split_address(std::string_view what, std::string_view text) {
  text = base::trim(text);
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || base::IpAddress::parse(text)) {
    return {std::string(text), nvme::kPort};
  }
  const auto port =
      base::parse_count(fmt::format("{}'s port", what), text.substr(colon + 1), 1, 65535);
  return {std::string(base::trim(text.substr(0, colon))), static_cast<std::uint16_t>(port)};
}

base::IpAddress resolve_host(std::string_view what, const std::string& host) {
  std::optional<base::IpAddress> ip = base::IpAddress::parse(host);
  addrinfo hints{};
  hints.ai_socktype = SOCK_DGRAM;
  addrinfo* first = nullptr;
  // The resolver would read a mistyped "10.1" as 10.0.0.1.
  if (!ip && host.find_first_not_of("0123456789.") != std::string::npos &&
      ::getaddrinfo(host.c_str(), nullptr, &hints, &first) == 0) {
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(first, ::freeaddrinfo);
    for (const addrinfo* each = first; each != nullptr && !(ip && ip->is_v4());
         each = each->ai_next) {
      ip = base::SocketAddress::from_native(*each->ai_addr).ip;
    }
  }
  if (!ip || !ip->is_unicast()) {
    base::fail("{}: {} is not the address or the name of a host", what, base::quote(host));
  }
  return *ip;
}

std::string checked_nqn(std::string_view what, std::string_view text) {
  text = base::trim(text);
  const auto is_control = [](unsigned char letter) { return letter < 0x20 || letter == 0x7f; };
  if (text.empty() || text.size() > nvme::kLongestNqn || std::ranges::any_of(text, is_control)) {
    base::fail(
        "{}: {} is not an NQN; give 1 to {} printable bytes, as in nqn.2026-01.com.example:data",
        what, base::quote(text), nvme::kLongestNqn);
  }
  return std::string(text);
}

base::IpAddress source_towards(const base::IpAddress& peer) {
  const base::FileDescriptor socket = link::open_udp_socket(peer.is_v4());
  sockaddr_storage address{};
  const socklen_t length = base::SocketAddress{peer, wire::kRocePort}.to_native(address);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) != 0) {
    const std::string cause = base::error_text();
    base::fail("there is no route to {}: {}", peer.to_string(), cause);
  }
  return link::bound_address(socket.get()).ip;
}

std::string default_host_nqn() {
  constexpr const char* kFile = "/etc/nvme/hostnqn";
  std::string line;
  if (std::getline(std::ifstream(kFile), line) && !base::trim(line).empty()) {
    return checked_nqn(kFile, line);
  }
  std::array<char, 65> name{};
  ::gethostname(name.data(), name.size() - 1);
  return fmt::format("nqn.2026-01.local.warpverbs:host:{}", name.data());
}

std::array<std::byte, 16> uuid_of(std::string_view text) {
  std::array<std::byte, 16> uuid{};
  std::uint64_t hash = 0xcbf2'9ce4'8422'2325;  // FNV-1a, which goes on through the text again.
  for (const std::size_t half : {0, 8}) {
    for (const unsigned char letter : text) hash = (hash ^ letter) * 0x100'0000'01b3;
    nvme::U64{half}.set(uuid, hash);
  }
  uuid[6] = (uuid[6] & std::byte{0x0f}) | std::byte{0x80};  // Version 8: of the maker's own kind.
  uuid[8] = (uuid[8] & std::byte{0x3f}) | std::byte{0x80};
  return uuid;
}

}  // namespace wv::storage
