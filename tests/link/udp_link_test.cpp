#include <gmock/gmock.h>
#include <netinet/udp.h>

#include <algorithm>
#include <fstream>

#include "base/refusal.hpp"
#include "link/links.hpp"
#include "link/socket.hpp"

namespace wv::link {
namespace {

using namespace test;
using testing::AllOf;
using testing::HasSubstr;

/// Two links on IPv4 or IPv6 loopback.
class LinkPair : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    const std::string address = GetParam() ? own_loopback() : "::1";
    if (!GetParam() && !refusal([] { find_interface("::1"); }).empty()) GTEST_SKIP() << "no IPv6";
    from = open_link({}, address);
    to = open_link({}, address);
    route = from->open_route(to->local(), 0);
  }

  /// Sends a packet of each size, checks that all arrive, and returns the system calls it took.
  std::uint64_t carry(const std::vector<std::size_t>& sizes,
                      wire::PacketSink::Payload kind = kStable) {
    const NicCounters before = from->counters();
    std::vector<Bytes> payloads(sizes.size());
    for (std::uint32_t i = 0; i < sizes.size(); ++i) {
      payloads[i] = random_bytes(sizes[i], i + 1);
      from->send(route, numbered(i), payloads[i], kind);
    }
    from->flush();
    const auto kept = receive_until(*to, before.packets_sent + sizes.size());
    EXPECT_EQ(kept.size(), sizes.size());
    for (std::uint32_t i = 0; i < std::min(kept.size(), sizes.size()); ++i) {
      EXPECT_EQ(kept[i].headers, numbered(i));
      EXPECT_EQ(kept[i].payload, payloads[i]);
      EXPECT_EQ(kept[i].source, route.source());
      EXPECT_TRUE(kept[i].intact && kept[i].ip_id < kMaxBatchPackets);
    }
    return from->counters().send_calls - before.send_calls;
  }

  std::unique_ptr<UdpLink> from;
  std::unique_ptr<UdpLink> to;
  Route route;
};

INSTANTIATE_TEST_SUITE_P(On, LinkPair, testing::Bool(),
                         [](const auto& each) { return each.param ? "IPv4" : "IPv6"; });

TEST_P(LinkPair, PayloadsOfEverySizeArriveAloneAndInBatches) {
  for (const auto kind : {kStable, kFleeting}) {
    for (const std::size_t size : {0U, 1U, 2U, 3U, 255U, 256U, 257U, 1023U, 4093U, 4096U}) {
      EXPECT_EQ(carry({size}, kind), 1);
      EXPECT_EQ(carry({size, size, size, size / 2}, kind), 1);
    }
  }
}

TEST_P(LinkPair, ABatchTakesOneCallAtEachEnd) {
  EXPECT_EQ(carry(std::vector<std::size_t>(kMaxBatchPackets, 64)), 1);
  EXPECT_EQ(to->counters().receive_calls, 1);
}

TEST_P(LinkPair, ABatchEndsAtItsLimitsAfterAShorterPacketAndBeforeALongerOne) {
  EXPECT_EQ(carry(std::vector<std::size_t>(kMaxBatchPackets + 1, 64)), 2);
  EXPECT_EQ(carry(std::vector<std::size_t>(15, 4096), kFleeting), 1);
  EXPECT_EQ(carry(std::vector<std::size_t>(16, 4096), kFleeting), 2);
  EXPECT_EQ(carry({1000, 1000, 8, 8}), 2);
  EXPECT_EQ(carry({8, 1000, 1000}), 2);
}

TEST_P(LinkPair, SendSaysWhenABatchIsFull) {
  for (std::uint32_t count = 1; count <= kMaxBatchPackets + 1; ++count) {
    EXPECT_EQ(from->send(route, numbered(count), {}, kStable), count == kMaxBatchPackets);
  }
}

TEST_P(LinkPair, AFleetingPayloadMayChangeBeforeTheFlush) {
  Bytes payload = random_bytes(4096);
  from->send(route, numbered(0), payload, kFleeting);
  std::ranges::fill(payload, std::byte{0});
  from->flush();
  const Kept kept = receive_until(*to, 1).at(0);
  EXPECT_TRUE(kept.intact);
  EXPECT_EQ(kept.payload, random_bytes(4096));
}

TEST_P(LinkPair, PacketsGoSinglyOnceTheKernelRefusesABatch) {
  // Linux cannot cut up a batch that is to have no UDP checksums. Other RoCE senders have none.
  ASSERT_TRUE(GetParam() ? set_option(route.descriptor(), SOL_SOCKET, SO_NO_CHECK, 1)
                         : set_option(route.descriptor(), SOL_UDP, UDP_NO_CHECK6_TX, 1));
  from->send(route, numbered(0), {}, kStable);
  from->send(route, numbered(1), {}, kStable);
  from->flush();
  const Kept second = receive_until(*to, 2).at(1);
  EXPECT_TRUE(second.intact);
  EXPECT_EQ(second.ip_id, 0);
  EXPECT_FALSE(from->batching());
  EXPECT_EQ(carry({2000, 2000, 2000}), 3);
  EXPECT_EQ(from->counters().send_errors, 0);
}

TEST_P(LinkPair, AnAnswerReturnsToTheSendingSocket) {
  carry({8});
  to->send(to->return_route(route.source()), numbered(9), {}, kStable);
  to->flush();
  ASSERT_TRUE(becomes_readable(route.descriptor()));
  Bytes buffer(kReceiveSize);
  const auto arrivals = from->receive_returned(route, buffer).arrivals;
  ASSERT_EQ(arrivals.size(), 1);
  EXPECT_TRUE(arrivals[0].intact);
  EXPECT_EQ(arrivals[0].source, to->local());
  EXPECT_EQ(from->receive(buffer).bytes, 0);
}

TEST_P(LinkPair, MalformedDatagramsAreCountedAndLeftOut) {
  const Bytes junk(60000);
  for (const std::size_t size : {0U, 1U, 16U, 60000U}) {
    ASSERT_EQ(sendto(route.descriptor(), junk.data(), size, 0, route.native(), route.native_size()),
              size);
  }
  EXPECT_TRUE(receive_until(*to, 4).empty());
  EXPECT_EQ(to->counters().malformed_packets, 4);
}

TEST_P(LinkPair, APacketMadeForAnotherSourceIsNotIntact) {
  const Route translated(route.descriptor(), {route.source().ip, 1}, to->local(), 0);
  from->send(translated, numbered(0), {}, kStable);
  from->flush();
  const Kept kept = receive_until(*to, 1).at(0);
  EXPECT_FALSE(kept.intact && kept.ip_id == 0);
}

TEST(UdpLink, ARefusedPacketIsCountedAndItsErrorReportedOnce) {
  const auto link = open_link();
  link->send(Route(), numbered(0), {}, kStable);
  link->flush();
  EXPECT_EQ(link->take_send_error(), EBADF);
  EXPECT_EQ(link->take_send_error(), 0);
  link->send(link->return_route(link->local()), numbered(0), Bytes(70000), kFleeting);
  EXPECT_EQ(link->take_send_error(), EMSGSIZE);
  EXPECT_EQ(link->counters().send_errors, 2);
  EXPECT_EQ(link->counters().packets_sent, 0);
}

TEST(UdpLink, EachLaneGetsThePacketsOfItsQueues) {
  const auto from = open_link();
  for (const std::uint32_t count : {2U, 5U, 16U}) {
    const auto lanes = UdpLink::open(find_interface(own_loopback()), {}, count);
    ASSERT_EQ(lanes.size(), count);
    for (std::uint32_t lane = 0; lane < count; ++lane) {
      const Route route = from->open_route(lanes[0]->local(), number_on_lane(0xabcd7f, lane));
      for (std::uint32_t i = 0; i < 3; ++i)
        from->send(route, numbered(i, number_on_lane(0xabcd7f, lane)), {}, kStable);
    }
    from->flush();
    for (std::uint32_t lane = 0; lane < count; ++lane) {
      const auto kept = receive_until(*lanes[lane], 3);
      ASSERT_EQ(kept.size(), 3);
      for (const Kept& each : kept) EXPECT_EQ(lane_of(each.headers.destination_queue), lane);
    }
  }
}

TEST(UdpLink, RoutesShareASourcePortOnlyForOneLaneOfThePeer) {
  const auto link = open_link();
  EXPECT_EQ(link->open_route(link->local(), 0x11).source(),
            link->open_route(link->local(), 0x112).source());
  EXPECT_NE(link->open_route(link->local(), 0x11).source(),
            link->open_route(link->local(), 0x21).source());
}

TEST(UdpLink, APortWhoseLanesAreOpenIsNotTakenAgain) {
  const Interface interface = find_interface(own_loopback());
  Settings settings;
  settings.ports = {24000, 28000};
  auto first = UdpLink::open(interface, settings, 4);
  const auto second = UdpLink::open(interface, settings, 4);
  EXPECT_GT(second[0]->local().port, first[0]->local().port);

  settings.ports = {first[0]->local().port, second[0]->local().port};
  EXPECT_THAT(refusal([&] { UdpLink::open(interface, settings, 4); }),
              AllOf(HasSubstr("in use"), HasSubstr("WARPVERBS_PORTS")));
  first.clear();
  EXPECT_EQ(UdpLink::open(interface, settings, 1)[0]->local().port, settings.ports.first);
}

TEST(UdpLink, TheReceiveBufferIsWhatWasAskedForUpToTheKernelsLimit) {
  Settings settings;
  settings.receive_buffer = 212992;
  EXPECT_EQ(open_link(settings)->receive_buffer(), 212992);
  std::uint64_t limit = 0;
  if (!(std::ifstream("/proc/sys/net/core/rmem_max") >> limit)) return;  // Hidden in containers.
  settings.receive_buffer = 1U << 30;
  EXPECT_EQ(open_link(settings)->receive_buffer(), std::min(2 * limit, settings.receive_buffer));
}

TEST(Interfaces, LoopbackIsTheDefaultAndIsFoundByAddressOrName) {
  for (const char* setting : {"", "lo", " 127.0.0.1 "}) {
    EXPECT_EQ(find_interface(setting).ip, ip("127.0.0.1")) << setting;
  }
  EXPECT_EQ(find_interface("127.3.2.1").ip, ip("127.3.2.1"));
  EXPECT_EQ(find_interface("127.3.2.1").name, "lo");
}

TEST(Interfaces, ABadAddressIsRefusedWithTheOnesThatWouldDo) {
  for (const char* setting : {"192.0.2.254", "0.0.0.0", "127.1"}) {
    EXPECT_THAT(refusal([&] { find_interface(setting); }),
                AllOf(HasSubstr(setting), HasSubstr("127.0.0.1 (lo)")));
  }
}

TEST(Interfaces, TheRoceMtuLeavesRoomForEveryHeader) {
  EXPECT_EQ(largest_roce_mtu(1500, true), 1024);
  EXPECT_EQ(largest_roce_mtu(4160, true), 4096);
  EXPECT_EQ(largest_roce_mtu(4159, true), 2048);
  EXPECT_EQ(largest_roce_mtu(4179, false), 2048);
  EXPECT_EQ(largest_roce_mtu(319, true), 0);
  EXPECT_EQ(link_mtu_needed(4096, false), 4180);
}

}  // namespace
}  // namespace wv::link
