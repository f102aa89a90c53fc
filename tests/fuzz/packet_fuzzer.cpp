// Any bytes that a socket may deliver, through the packet parser and the ICRC.
#include <algorithm>
#include <cstdlib>
#include <vector>

#include "wire/icrc.hpp"
#include "wire/packet.hpp"
#include "wire/routing_header.hpp"

namespace {

using namespace wv::wire;
using Bytes = std::span<const std::byte>;

void require(bool holds) {
  if (!holds) std::abort();
}

Icrc flow(const char* address) {
  const auto ip = wv::base::IpAddress::parse(address).value_or(wv::base::IpAddress());
  return {{ip, 50000}, {ip, kRocePort}};
}

// Whatever parses can be sent again, and then means the same and is intact.
void check_round_trip(const Packet& packet, const Icrc& icrc, std::uint16_t ip_id) {
  std::vector<std::byte> bytes(packet_size(packet.headers.opcode, packet.payload.size()));
  const std::size_t size = encode_headers(packet.headers, packet.payload.size(), bytes);
  std::copy(packet.payload.begin(), packet.payload.end(), &bytes[size]);
  store_icrc(&bytes[bytes.size() - kIcrcSize],
             icrc.compute(Bytes(bytes).first(size), packet.payload, ip_id));

  Packet again;
  require(parse_into(bytes, again));
  require(again.headers == packet.headers && again.padding == packet.padding);
  require(std::ranges::equal(again.payload, packet.payload));
  require(icrc.verify(bytes, 1) == ip_id);
}

// A datagram's receiver finds its length, and for IPv4 a checksum that holds.
void check_routing_header(const Packet& packet, std::size_t size, std::uint16_t ip_id) {
  const auto ip = wv::base::IpAddress::parse("255.255.255.254").value_or(wv::base::IpAddress());
  const RoutingHeader header = routing_header({ip, ip, ip_id}, packet);
  std::uint32_t sum = 0;
  for (std::size_t at = 0; at < header.size(); at += 2) sum += load<std::uint16_t>(&header[at]);
  require(sum % 0xffff == 0 && load<std::uint16_t>(&header[22]) == size + 28);
  require(load<std::uint16_t>(&routing_header({}, packet)[4]) == size + 8);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const Icrc ipv4 = flow("10.0.0.1");
  static const Icrc ipv6 = flow("fd00::1");
  const Bytes bytes = std::as_bytes(std::span(data, size));

  for (const Icrc* icrc : {&ipv4, &ipv6}) {
    if (const auto ip_id = icrc->verify(bytes, 0)) {
      require(icrc->compute(bytes.first(size - kIcrcSize), {}, *ip_id) ==
              load<std::uint32_t, std::endian::little>(&bytes[size - kIcrcSize]));
    }
  }
  if (const auto packet = parse(bytes)) {
    require(packet->payload.data() == &bytes[headers_size(packet->headers.opcode)]);
    require(packet_size(packet->headers.opcode, packet->payload.size()) == size);
    check_round_trip(*packet, ipv4, load<std::uint16_t>(&bytes[size - 2]));
    check_round_trip(*packet, ipv6, 0);
    check_routing_header(*packet, size, load<std::uint16_t>(&bytes[size - 2]));
  }
  return 0;
}
