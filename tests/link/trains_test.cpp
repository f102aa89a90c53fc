// Trains on real sockets, the courier, and the probe of a peer's backlog.
#include <gtest/gtest.h>

#include "link/backlog.hpp"
#include "link/links.hpp"

namespace wv::test {
namespace {

class Stream : public testing::Test {
 protected:
  static wire::Headers write(std::uint32_t index, std::uint32_t size) {
    return {.opcode = wire::Opcode::write_only,
            .destination_queue = 0x100,
            .psn = wire::Psn(wire::Psn::kMask - 3) + index,
            .address = ~std::uint64_t{0} / (index + 1),
            .key = 7,
            .length = size};
  }

  /// Sends `count` writes as trains, and checks that those packets arrive.
  void carry(std::uint32_t count, std::uint32_t size) {
    const Bytes source = random_bytes(size + count, size);
    std::vector<wire::Car> cars;
    for (std::uint32_t i = 0; i < count; ++i) cars.push_back({&source[i], write(i, size).address});
    for (std::uint32_t done = 0; done < count;) {
      done += from->send_train(route, write(done, size), std::span(cars).subspan(done)).packets;
    }
    from->flush();
    const auto kept = receive_until(*to, to->counters().packets_received + count);
    from->settle();
    ASSERT_EQ(kept.size(), count);
    for (std::uint32_t i = 0; i < count; ++i) {
      ASSERT_TRUE(kept[i].intact && kept[i].headers == write(i, size)) << i << " of " << size;
      ASSERT_EQ(kept[i].payload, copy_of(std::span(source).subspan(i, size)));
    }
  }

  /// The number of packets in each arrival of the next batch.
  std::vector<std::uint32_t> lengths() {
    from->flush();
    Bytes buffer(link::kReceiveSize);
    std::vector<std::uint32_t> found;
    if (!becomes_readable(to->descriptor())) return found;
    for (const link::Arrival& each : to->receive(buffer).arrivals) found.push_back(each.packets());
    return found;
  }

  std::unique_ptr<link::UdpLink> from = open_link();
  std::unique_ptr<link::UdpLink> to = open_link();
  link::Route route = from->open_route(to->local(), 0);
};

TEST_F(Stream, ATrainOfAnySizeArrivesAsItsPackets) {
  for (const std::uint32_t size : {1U, 9U, 64U, 1023U, 1025U, 4096U})
    carry(size < 2000 ? 70 : 20, size);
}

TEST_F(Stream, ATrainEndsAtAnyOtherDifferenceAndAfterARequestForAnAcknowledgement) {
  const Bytes payload(64);
  for (std::uint32_t i = 0; i < 14; ++i) {
    wire::Headers headers = write(i < 6 ? i : i + 1, 64);
    headers.ack_request = i == 2;
    headers.key += i >= 8 ? 1 : 0;
    headers.destination_queue += i >= 10 ? 2 : 0;
    headers.solicited = i >= 12;
    from->send(route, headers, payload, kStable);
  }
  EXPECT_EQ(lengths(), (std::vector<std::uint32_t>{3, 3, 2, 2, 2, 1, 1}));
}

TEST_F(Stream, ADamagedPacketIsInNoTrain) {
  Settings settings;
  settings.set("faults", "corrupt=0.2");
  from = open_link(settings);
  route = from->open_route(to->local(), 0);
  const Bytes payload = random_bytes(256, 1);
  for (std::uint32_t i = 0; i < 128; ++i) from->send(route, write(i, 256), payload, kStable);
  from->flush();
  std::size_t believed = 0;
  for (const Kept& each : receive_until(*to, 128)) {
    if (!each.intact || each.ip_id >= link::kMaxBatchPackets) continue;
    ++believed;
    EXPECT_EQ(each.payload, payload);
  }
  EXPECT_TRUE(believed > 64 && believed < 128) << believed;
}

TEST_F(Stream, KeepsItsOrderAndItsCountsWhileACourierComesAndGoes) {
  from->hire_courier(8);
  std::uint64_t packets = 0;
  for (std::uint32_t round = 0; round < 150; ++round) {
    from->lend(round % 10 != 9);
    const std::uint32_t count = round % 2 == 0 ? 30 + round % 3 : 384;
    carry(count, round % 2 == 0 ? 4096 : 16);
    packets += count;
  }
  EXPECT_EQ(from->counters().packets_sent, packets);
}

TEST(BacklogProbe, FindsTheFirstLaneAmongSeveral) {
  const auto from = open_link();
  link::BacklogProbe probe;
  for (int round = 0; round < 8; ++round) {
    const auto lanes = link::UdpLink::open(link::find_interface(own_loopback()), {}, 8);
    const link::Route route = from->open_route(lanes[0]->local(), 0);
    if (!probe.at(route)) GTEST_SKIP() << "the kernel does not describe UDP sockets";
    from->send(route, numbered(0), {}, kStable);
    from->flush();
    ASSERT_TRUE(becomes_readable(lanes[0]->descriptor()));
    EXPECT_GT(probe.at(route), 0U);
  }
}

}  // namespace
}  // namespace wv::test
