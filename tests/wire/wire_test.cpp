#include <gtest/gtest.h>

#include <algorithm>

#include "wire/icrc.hpp"
#include "wire/packet.hpp"
#include "wire/reference.hpp"
#include "wire/routing_header.hpp"

namespace wv::wire {
namespace {

using namespace std::chrono_literals;
using test::Bytes;
using test::IpPacket;

std::vector<IpPacket> golden(const std::string& name) {
  return test::read_capture(CAPTURES "/" + name + ".pcap");
}

Packet parsed(std::span<const std::byte> bytes) {
  Packet packet;
  EXPECT_TRUE(parse_into(bytes, packet));
  return packet;
}

Icrc any_flow() { return {{test::ip("10.0.0.1"), 50000}, {test::ip("10.0.0.2"), kRocePort}}; }

Bytes encoded(const Headers& headers, std::span<const std::byte> payload = {},
              std::uint16_t id = 0) {
  Bytes bytes(packet_size(headers.opcode, payload.size()));
  const std::size_t size = encode_headers(headers, payload.size(), bytes);
  std::ranges::copy(payload, std::span(bytes).subspan(size).begin());
  store_icrc(&bytes[bytes.size() - kIcrcSize],
             any_flow().compute(std::span(bytes).first(size), payload, id));
  return bytes;
}

// The addresses and the ICRC are those of a ConnectX-4 Lx's packet, as Scapy's tests record it.
TEST(Notification, IsWhatHardwareSends) {
  const Bytes bytes =
      encoded({.opcode = Opcode::congestion_notification, .destination_queue = 0x118});
  ASSERT_EQ(bytes.size(), 32U);
  EXPECT_EQ(bytes[4], std::byte{0x40}) << "BECN, which the ICRC leaves out";
  const Icrc flow({test::ip("10.0.17.1"), 0}, {test::ip("10.0.18.1"), kRocePort});
  EXPECT_EQ(flow.compute(std::span(bytes).first(28), {}, 0x718c), 0x2a00fd82U);
  EXPECT_EQ(parsed(bytes).headers.destination_queue, 0x118U);
}

class SoftRoceCapture : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Golden, SoftRoceCapture,
                         testing::Values("rc_pingpong", "rc_pingpong_ipv6", "write_imm", "read",
                                         "atomic_fetch_add", "atomic_cmp_swap", "rdma_cm_rping",
                                         "uc_pingpong", "ud_pingpong", "rare_opcodes"),
                         [](const auto& each) { return each.param; });

TEST_P(SoftRoceCapture, EveryPacketEncodesAgainToTheSameBytes) {
  const auto capture = golden(GetParam());
  ASSERT_FALSE(capture.empty());
  for (const IpPacket& seen : capture) {
    const Packet packet = parsed(seen.payload());
    Bytes headers(kMaxHeadersSize);
    headers.resize(encode_headers(packet.headers, packet.payload.size(), headers));
    EXPECT_EQ(headers, test::copy_of(seen.payload().first(headers.size())));
    EXPECT_EQ(packet_size(packet.headers.opcode, packet.payload.size()), seen.payload().size());
    EXPECT_EQ(Icrc(seen.source(), seen.destination()).compute(headers, packet.payload, seen.id()),
              seen.carried_icrc());
  }
}

TEST_P(SoftRoceCapture, EveryIcrcVerifiesAndGivesTheIpIdWhateverTheGuess) {
  for (const IpPacket& seen : golden(GetParam())) {
    const Icrc icrc(seen.source(), seen.destination());
    EXPECT_EQ(seen.reference_icrc(), seen.carried_icrc());
    EXPECT_EQ(icrc.verify(seen.payload(), seen.id()), seen.id());
    EXPECT_EQ(icrc.verify(seen.payload(), 0x1234), seen.id());
  }
}

TEST(Packet, FieldsLieWhereTheSpecificationPutsThem) {
  const auto hex_of = [](const Headers& headers, std::size_t payload_size) {
    Bytes bytes(kMaxHeadersSize);
    bytes.resize(encode_headers(headers, payload_size, bytes));
    std::string text;
    for (const std::byte byte : bytes) {
      for (const int shift : {4, 0})
        text += "0123456789abcdef"[static_cast<int>(byte) >> shift & 15];
    }
    return text;
  };
  Headers headers{.opcode = Opcode::write_only_immediate,
                  .ack_request = true,
                  .solicited = true,
                  .syndrome = Syndrome::nak(NakCode::remote_access_error),
                  .destination_queue = 0x010203,
                  .psn = Psn(0x040506),
                  .message_number = 0x070809,
                  .address = 0x1112131415161718,
                  .key = 0x21222324,
                  .length = 0x31323334,
                  .immediate = 0x41424344,
                  .operand = 0x5152535455565758,
                  .compare = 0x6162636465666768};
  EXPECT_EQ(hex_of(headers, 1), "0bb0ffff00010203800405061112131415161718212223243132333441424344");
  headers.solicited = headers.ack_request = false;
  headers.opcode = Opcode::compare_swap;
  EXPECT_EQ(hex_of(headers, 0),
            "1300ffff000102030004050611121314151617182122232451525354555657586162636465666768");
  headers.opcode = Opcode::atomic_acknowledge;
  EXPECT_EQ(hex_of(headers, 0), "1200ffff0001020300040506620708095152535455565758");
  headers.opcode = Opcode::send_only_invalidate;
  EXPECT_EQ(hex_of(headers, 0), "1700ffff000102030004050641424344");
  headers.opcode = Opcode::atomic_write;
  EXPECT_EQ(hex_of(headers, 8), "1d00ffff000102030004050611121314151617182122232431323334");
  headers.opcode = Opcode::datagram_send_only_immediate;
  headers.source_queue = 0x717273;
  EXPECT_EQ(hex_of(headers, 0), "6500ffff0001020300040506212223240071727341424344");
}

TEST(Packet, SoftRocesUnreliablePacketsMeanWhatWasSent) {
  const auto connected = golden("uc_pingpong");
  const Opcode opcode = parsed(connected.at(0).payload()).headers.opcode;
  EXPECT_EQ(opcode, in_service(Opcode::send_first, Service::unreliable));
  EXPECT_TRUE(traits(opcode).family == Family::send && traits(opcode).first);

  const auto datagrams = golden("ud_pingpong");
  const Packet datagram = parsed(datagrams.at(0).payload());
  EXPECT_EQ(service_of(datagram.headers.opcode), Service::datagram);
  EXPECT_EQ(datagram.headers.key, 0x11111111U);
  EXPECT_EQ(datagram.headers.source_queue, 0x14U);
  EXPECT_EQ(datagram.payload.size(), 512U);
}

TEST(Packet, SoftRocesRareOpcodesMeanWhatWasSent) {
  const auto capture = golden("rare_opcodes");
  const Packet word = parsed(capture.at(0).payload());
  EXPECT_EQ(word.headers.opcode, Opcode::atomic_write);
  EXPECT_EQ(word.headers.length, 8U);
  EXPECT_TRUE(std::ranges::equal(word.payload, std::as_bytes(std::span("abcdefgh", 8))));

  const Packet invalidate = parsed(capture.at(1).payload());
  EXPECT_EQ(invalidate.headers.opcode, Opcode::send_last_invalidate);
  EXPECT_EQ(invalidate.headers.immediate, 0xd544eef9);
  EXPECT_TRUE(invalidate.headers.solicited);

  const Headers datagram = parsed(capture.at(5).payload()).headers;
  EXPECT_EQ(datagram.opcode, Opcode::datagram_send_only_immediate);
  EXPECT_EQ(datagram.key, 77U);
  EXPECT_EQ(datagram.immediate, 0x01020304U);
}

TEST_P(SoftRoceCapture, TheRoutingHeaderEndsWithTheIpHeaderThatWasOnTheWire) {
  for (const IpPacket& seen : golden(GetParam())) {
    const std::uint32_t first = std::uint32_t{seen.word_at(0)} << 16 | seen.word_at(2);
    const RoutingHeader header = routing_header(
        {.source = seen.source().ip,
         .destination = seen.destination().ip,
         .ip_id = seen.id(),
         .hop_limit = static_cast<std::uint8_t>(seen.bytes[seen.is_v4() ? 8 : 7]),
         .traffic_class = static_cast<std::uint8_t>(first >> (seen.is_v4() ? 16 : 20)),
         .flow_label = first},
        parsed(seen.payload()));
    Bytes expected(header.size());
    std::ranges::copy_backward(std::span(seen.bytes).first(seen.udp_start()), expected.end());
    EXPECT_EQ(test::copy_of(header), expected);
  }
}

TEST(Packet, PaddingIsNotPartOfThePayload) {
  for (const std::size_t size : {0U, 1U, 2U, 3U, 4U, 4095U, 4096U}) {
    const Bytes payload = test::random_bytes(size);
    const Bytes bytes = encoded({.opcode = Opcode::write_only_immediate}, payload);
    EXPECT_EQ(test::copy_of(parsed(bytes).payload), payload);
    EXPECT_EQ(parsed(bytes).padding, (4 - size % 4) % 4);
  }
}

TEST(Packet, OneThatIsCutShortIsMalformed) {
  for (int code = 0; code < 256; ++code) {
    const Bytes bytes = encoded({.opcode = static_cast<Opcode>(code)});
    EXPECT_TRUE(parse(bytes));
    for (std::size_t size = 0; size < bytes.size(); ++size) {
      EXPECT_FALSE(parse(test::copy_of(std::span(bytes).first(size)))) << code << " " << size;
    }
  }
}

TEST(Packet, AnImpossibleSizeIsMalformed) {
  Bytes bytes = encoded({.opcode = Opcode::send_only});
  bytes.resize(21);
  EXPECT_FALSE(parse(bytes));
  bytes.resize(kMaxPacketSize + 4);
  EXPECT_FALSE(parse(bytes));
}

TEST(Packet, AnotherVersionOrPartitionOrPaddingWithoutPayloadIsMalformed) {
  const auto parses_with = [](std::size_t at, int value) {
    Bytes bytes = encoded({.opcode = Opcode::send_only});
    bytes[at] = static_cast<std::byte>(value);
    return parse(bytes).has_value();
  };
  EXPECT_FALSE(parses_with(1, 0x01));
  EXPECT_FALSE(parses_with(1, 0x10));
  EXPECT_FALSE(parses_with(3, 0xfe));
  EXPECT_TRUE(parses_with(1, 0x40)) << "hardware sets the migration bit";
  EXPECT_TRUE(parses_with(2, 0x7f)) << "a limited member of the default partition";
}

TEST(Packet, APayloadOnAnOpcodeWithoutOneIsMalformed) {
  for (const Opcode opcode :
       {Opcode::acknowledge, Opcode::atomic_acknowledge, Opcode::read_request, Opcode::fetch_add}) {
    EXPECT_FALSE(parse(encoded({.opcode = opcode}, Bytes(4))));
  }
}

TEST(Packet, AnUnknownOpcodeYieldsItsBaseHeader) {
  const Headers flush{.opcode = static_cast<Opcode>(0x1c), .destination_queue = 5, .psn = Psn(9)};
  const Bytes bytes = encoded(flush, Bytes(20));
  EXPECT_EQ(parsed(bytes).headers, flush);
  EXPECT_EQ(traits(flush.opcode).family, Family::unsupported);
}

TEST(Icrc, TheIpIdIsSolvedAtEveryPacketSize) {
  const Bytes payload = test::random_bytes(kMaxPacketSize);
  for (std::size_t size = 0; packet_size(Opcode::send_only, size) <= kMaxPacketSize; ++size) {
    const auto id = static_cast<std::uint16_t>(size * 40503);
    const Bytes bytes = encoded({.opcode = Opcode::send_only}, std::span(payload).first(size), id);
    ASSERT_EQ(any_flow().verify(bytes, 7), id) << size;
  }
}

TEST(Icrc, NoFlippedBitPassesForAPacketOfOurOwnBatches) {
  Bytes bytes = encoded({.opcode = Opcode::write_only_immediate}, test::random_bytes(kMaxMtu));
  const Icrc icrc = any_flow();
  for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    const std::byte flip = std::byte{1} << (bit % 8);
    bytes[bit / 8] ^= flip;
    const bool congestion_mark = bit / 8 == 4;  // Switches may change these.
    ASSERT_EQ(icrc.verify(bytes, 0).value_or(0xffff) < 64, congestion_mark) << bit;
    bytes[bit / 8] ^= flip;
  }
}

TEST(Icrc, ATranslatedAddressOrPortBreaksIt) {
  for (const char* name : {"rc_pingpong", "rc_pingpong_ipv6"}) {
    const IpPacket seen = golden(name).at(0);
    base::SocketAddress other_port = seen.source();
    base::SocketAddress other_host = seen.source();
    ++other_port.port;
    ++other_host.ip.bytes.back();
    EXPECT_FALSE(Icrc(other_port, seen.destination()).verify(seen.payload(), seen.id()));
    EXPECT_FALSE(Icrc(other_host, seen.destination()).verify(seen.payload(), seen.id()));
  }
}

TEST(Icrc, AnImpossibleSizeNeverVerifies) {
  for (const std::size_t size : {0U, 3U, 12U, 17U, 4136U, 65000U}) {
    EXPECT_FALSE(any_flow().verify(Bytes(size), 0));
  }
}

TEST(Psn, DifferencesAreTakenAcrossTheWrap) {
  EXPECT_EQ(Psn(0xffffff) + 2, Psn(1));
  EXPECT_EQ(Psn(0).previous(), Psn(0xffffff));
  EXPECT_EQ(Psn(1) - Psn(0xffffff), 2);
  EXPECT_EQ(Psn(0xffffff) - Psn(1), -2);
  EXPECT_EQ(Psn(0x800000) - Psn(0), -0x800000);
}

TEST(Syndrome, RnrTimerCodeZeroIsTheLongest) {
  EXPECT_EQ(Syndrome::rnr_nak(0).kind(), AckKind::rnr_nak);
  EXPECT_EQ(Syndrome::rnr_nak(0).rnr_delay(), 655360us);
  EXPECT_EQ(Syndrome::rnr_nak(1).rnr_delay(), 10us);
  EXPECT_EQ(Syndrome::rnr_nak(31).rnr_delay(), 491520us);
}

}  // namespace
}  // namespace wv::wire
