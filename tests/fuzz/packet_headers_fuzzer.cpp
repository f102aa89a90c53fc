// Any bytes as a captured packet, through the header parsers and the checksums.
#include <cstdlib>

#include "packets/header_checks.hpp"

/// The first byte chooses the link, and how much longer the packet was on the wire.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  constexpr std::uint32_t kLinks = static_cast<std::uint32_t>(wv::LinkType::bsd_loopback) + 1;
  const std::uint32_t lengths[] = {0, static_cast<std::uint32_t>(size), 1500, ~0U};
  const auto link = static_cast<wv::LinkType>(data[0] % kLinks);
  const auto bytes = std::as_bytes(std::span(data, size).subspan(1));
  if (!wv::test::parses_within_bounds(bytes, lengths[data[0] / kLinks % 4], link)) std::abort();
  return 0;
}
