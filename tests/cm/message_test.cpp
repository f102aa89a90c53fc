#include "cm/message.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "wire/packet.hpp"
#include "wire/reference.hpp"

namespace wv::cm {
namespace {

std::vector<test::IpPacket> capture(const std::string& name) {
  return test::read_capture(CAPTURES "/" + name + ".pcap");
}

std::vector<test::Bytes> datagrams_of(const std::string& name) {
  std::vector<test::Bytes> found;
  for (const test::IpPacket& each : capture(name)) {
    const wire::Packet packet = wire::parse(each.payload()).value();
    if (packet.headers.destination_queue != 1) continue;
    EXPECT_EQ(packet.headers.key, kManagementQueueKey);
    found.push_back(test::copy_of(packet.payload));
  }
  return found;
}

// The body's bytes from `at`, in hexadecimal.
std::string hex(const Body& body, std::size_t at, std::size_t count) {
  const Datagram datagram = encode({0, 0x01020304, 0x05060708, body});
  std::string text;
  for (const std::byte byte : std::span(datagram).subspan(24 + at, count)) {
    text += "0123456789abcdef"[static_cast<int>(byte) >> 4];
    text += "0123456789abcdef"[static_cast<int>(byte) & 15];
  }
  return text;
}

TEST(Message, LinuxsDatagramsAreEncodedAgainByteForByte) {
  std::size_t count = 0;
  for (const char* name : {"rdma_cm_rping", "nvme_of_connect"}) {
    for (const test::Bytes& datagram : datagrams_of(name)) {
      EXPECT_EQ(test::copy_of(encode(parse(datagram).value())), datagram) << name << count;
      ++count;
    }
  }
  EXPECT_EQ(count, 11U);
}

// The values are tshark's reading of the capture.
TEST(Message, RpingsHandshakeReadsAsItShould) {
  const auto datagrams = datagrams_of("rdma_cm_rping");
  const Message first = parse(datagrams[0]).value();
  const auto& request = std::get<Request>(first.body);
  EXPECT_EQ(first.sender, 0x53904e31U);
  EXPECT_EQ(request.service, ip_service(0x106, 7174));
  EXPECT_EQ(request.offer, (Offer{0x007700fffe000003, 0x1a, 0x09ac30, 1, 1, 7}));
  EXPECT_EQ(request.path.local, test::ip("10.77.0.3"));
  EXPECT_EQ(request.path.remote, test::ip("10.77.0.2"));
  EXPECT_EQ(request.path.mtu, 3);
  EXPECT_EQ(request.path.ack_timeout, 17);
  EXPECT_EQ(request.receiver_timeout, 20);
  EXPECT_EQ(request.message_retries, 15);
  EXPECT_EQ(parse_ip_header(request.data),
            (IpHeader{{test::ip("10.77.0.3"), 0xc19c}, test::ip("10.77.0.2")}));

  const Message second = parse(datagrams[1]).value();
  EXPECT_EQ(second.receiver, first.sender);
  const Offer& offer = std::get<Reply>(second.body).offer;
  EXPECT_EQ(offer, (Offer{0x007700fffe000002, 0x1a, 0xad9a80, 1, 1, 7}));
  // So the number in a message is the one that its receiver starts from.
  EXPECT_EQ(wire::parse(capture("rdma_cm_rping")[3].payload())->headers.psn,
            wire::Psn(offer.first_psn));

  EXPECT_TRUE(std::holds_alternative<Ready>(parse(datagrams[2])->body));
  EXPECT_EQ(std::get<Disconnect>(parse(datagrams[3])->body).queue_pair, 0x1aU);
  EXPECT_TRUE(std::holds_alternative<Disconnected>(parse(datagrams[4])->body));
}

TEST(Message, ThoseMissingFromTheCapturesHaveTheStandardsLayout) {
  EXPECT_EQ(hex(Receipt{Subject::reply, 24}, 0, 10), "010203040506070840c0");
  EXPECT_EQ(hex(Reject{Subject::other, Reason::consumer, 8}, 8, 4), "8010001c");
  EXPECT_EQ(hex(Reject{.data = {std::byte{0xaa}}}, 83, 2), "00aa");
  EXPECT_EQ(hex(Lookup{ip_service(0x111, 0x1c06), {std::byte{0xaa}}}, 0, 17),
            "01020304ffff00000000000001111c06aa");
  const LookupReply reply{LookupStatus::rejected, 0x99, 0xabcdef, 0x01234567, {std::byte{0xaa}}};
  EXPECT_EQ(hex(reply, 0, 24), "0506070802000000abcdef00000000000000009901234567");
  EXPECT_EQ(hex(reply, 95, 2), "00aa");
  EXPECT_EQ(hex(Reply{.offer = {.vendor = 0xa1b2c3}}, 12, 12), "000000a1000000b2000000c3");
}

TEST(Message, AnythingElseIsRefused) {
  const test::Bytes good = datagrams_of("rdma_cm_rping")[0];
  EXPECT_FALSE(parse(std::span(good).first(255)));
  EXPECT_FALSE(parse({}));
  for (const std::size_t at : {0, 1, 2, 3, 16, 17}) {
    test::Bytes bad = good;
    bad[at] ^= std::byte{0x40};
    EXPECT_FALSE(parse(bad)) << at;
  }
  EXPECT_FALSE(parse(encode({0, 1, 2, Reject{.detail_size = 73}})));
}

TEST(Message, TheIpHeaderCarriesEitherFamily) {
  const IpHeader header{{test::ip("fd00::1"), 40000}, test::ip("fd00::2")};
  Bytes<IpHeader::kSize> data{};
  encode_ip_header(header, data);
  EXPECT_EQ(data[1], std::byte{0x60});
  EXPECT_EQ(parse_ip_header(data), header);
  EXPECT_FALSE(parse_ip_header(std::span(data).first(35)));
  data[1] = std::byte{0x50};
  EXPECT_FALSE(parse_ip_header(data));

  const auto request = std::get<Request>(parse(datagrams_of("nvme_of_connect")[0])->body);
  encode_ip_header(parse_ip_header(request.data).value(), data);
  EXPECT_TRUE(std::ranges::equal(data, std::span(request.data).first(data.size())));
}

}  // namespace
}  // namespace wv::cm
