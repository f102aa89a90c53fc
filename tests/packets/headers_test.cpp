// The parsers and checksums. tshark_test.py has tshark judge them too.
#include "packets/header_checks.hpp"
#include "packets/rig.hpp"

namespace wv::test {
namespace {

Frame from_hex(std::string_view hex) {
  Frame frame;
  for (; !hex.empty(); hex.remove_prefix(hex[0] == ' ' ? 1 : 2)) {
    if (hex[0] != ' ')
      frame.push_back(std::byte(std::stoi(std::string(hex.substr(0, 2)), nullptr, 16)));
  }
  return frame;
}

/// Two tags, IPv6, hop-by-hop options, a routing header, TCP with an option, "hi" and padding.
Frame deep_frame() {
  return from_hex(
      "020000000002 020000000001 88a8 0064 8100 20c8 86dd"
      "60000000 003a 00 40 fd000000000000000000000000000001 fd000000000000000000000000000002"
      "2b00 0104 00000000 0602 0201 00000000 fd000000000000000000000000000003"
      "1f90 0050 00000007 00000009 6018 ffff 0000 0000 020405b4 6869 000000");
}

TEST(Headers, EveryLayerOfADeepPacketIsFound) {
  const Frame frame = deep_frame();
  const PacketHeaders headers = parse_headers(packet_of(frame));
  EXPECT_EQ(std::tuple(headers.vlan_count, headers.outer_vlan, headers.inner_vlan),
            std::tuple(2, 100, 200));
  EXPECT_EQ(std::tuple(headers.ip_version, headers.ip_protocol), std::tuple(6, 6));
  EXPECT_EQ(load_u8(&frame[headers.final_destination_offset + 15]), 3);
  EXPECT_EQ(std::tuple(headers.source_port, headers.destination_port), std::tuple(8080, 80));
  EXPECT_EQ(std::tuple(headers.tcp_sequence, headers.tcp_acknowledgement, headers.tcp_flags),
            std::tuple(7U, 9U, 0x18));
  EXPECT_EQ(payload_of(frame), "hi");
  EXPECT_FALSE(headers.truncated || headers.malformed || headers.is_fragment);
}

TEST(Headers, AShortCaptureIsTruncatedAndAShortPacketMalformed) {
  const Frame frame = udp_frame(1);
  for (std::uint32_t length = 0; length < frame.size(); ++length) {
    const PacketHeaders captured = parse_headers({frame.data(), length, 64});
    EXPECT_TRUE(captured.truncated && !captured.malformed) << length;
    EXPECT_TRUE(parse_headers({frame.data(), length, length}).malformed) << length;
  }
}

TEST(Headers, NoCutAndNoLieLeadsOutOfBounds) {
  for (Frame frame : {deep_frame(), udp_frame(1)}) {
    for (std::size_t at = 0; at < frame.size(); ++at) {
      for (int link = 0; link <= static_cast<int>(LinkType::bsd_loopback); ++link) {
        EXPECT_TRUE(parses_within_bounds(std::span(frame).first(at), 200, LinkType(link))) << at;
      }
      const std::byte truth = frame[at];
      for (const int lie : {0x00, 0x01, 0x2c, 0x33, 0x4f, 0xff}) {
        frame[at] = std::byte(lie);
        EXPECT_TRUE(parses_within_bounds(frame, 0, LinkType::ethernet)) << at << ' ' << lie;
      }
      frame[at] = truth;
    }
  }
}

TEST(Headers, ChecksumsFollowTheRfcsAndCatchAnyChangedByte) {
  const Frame example =
      from_hex("0001 f203 f4f5 f6f7");  // From RFC 1071, as the next is from 1624.
  EXPECT_EQ(Checksum().add(example.data(), 8).value(), 0xffff - 0xddf2);
  EXPECT_EQ(update_checksum(0xdd2f, 0x5555, 0x3285), 0);
  Frame frame = udp_frame(1, 65);
  EXPECT_TRUE(verify_checksums(packet_of(frame), parse_headers(packet_of(frame))));
  for (std::size_t at = 15; at < frame.size(); ++at) {
    frame[at] ^= std::byte{0x10};
    const PacketHeaders headers = parse_headers(packet_of(frame));
    EXPECT_TRUE(headers.malformed || !verify_checksums(packet_of(frame), headers)) << at;
    frame[at] ^= std::byte{0x10};
  }
}

}  // namespace
}  // namespace wv::test
