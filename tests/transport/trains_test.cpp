// Trains must come to the same as their packets one by one.
#include "transport/rig.hpp"

namespace wv::test {
namespace {

class Trains : public Connected {
 protected:
  /// Writes of `size` bytes at these offsets, numbered from `index`, as a lane hands them over. The
  /// payload of packet `i` is `pattern(size, i)`. Returns how many went the short way.
  std::uint32_t arrive(std::uint32_t index, Opcode opcode, const Memory& to,
                       const std::vector<std::size_t>& offsets, std::uint32_t size) {
    const std::size_t stride = wire::packet_size(opcode, size);
    const std::span<std::byte> space = jobs.receive_space(stride * offsets.size());
    jobs.received(space.size());
    for (std::uint32_t i = 0; i < offsets.size(); ++i) {
      wire::Headers headers = request(opcode, to, offsets[i], size);
      headers.psn = kFirst + index + i;
      headers.ack_request = i + 1 == offsets.size();
      const std::size_t start = wire::encode_headers(headers, size, space.subspan(i * stride));
      std::ranges::copy(pattern(size, i), &space[i * stride + start]);
    }
    const wire::Packet first = *wire::parse(space.first(stride));
    EXPECT_TRUE(wire::Train::can_lead(first));
    wire::Train train(first, space.first(stride));
    while (train.count() < offsets.size() && train.continues()) train.extend();
    EXPECT_EQ(train.count(), offsets.size());
    const std::uint32_t taken = queue.receive_train(first, train, origin);
    for (std::uint32_t i = taken; i < train.count(); ++i) {
      queue.receive(*wire::parse(train.bytes(i)), now, origin);
    }
    return taken;
  }

  std::string outcome() {
    const std::string at_once = turn();
    return at_once + serve();
  }

  Taken send_train(const wire::Headers& first, std::span<const wire::Car> cars) override {
    ++in_trains;
    return PacketSink::send_train(first, cars);
  }

  void post_write(std::size_t offset, std::uint32_t size, std::uint32_t key = 9) {
    post(
        {.local = buffers(host, offset, size), .remote_address = 1000 + offset, .remote_key = key});
  }

  std::uint32_t in_trains = 0;
};

TEST_F(Trains, OfAnySizeAndAlignmentLandInOrderEvenWhereTheyOverlap) {
  for (Memory* memory : {&host, &device}) {
    for (const std::uint32_t size : {9U, 16U, 64U, 100U, 256U}) {
      connect();
      std::ranges::fill(memory->bytes, std::byte{});
      std::vector<std::size_t> offsets;
      for (std::size_t i = 0; i < 40; ++i) offsets.push_back((i * 7 % 36) * 256);
      offsets[20] += 3;
      offsets[30] = offsets[28];
      Bytes expected = memory->bytes;
      for (std::size_t i = 0; i < 40; ++i)
        std::ranges::copy(pattern(size, i), &expected[offsets[i]]);
      EXPECT_EQ(arrive(0, Opcode::write_only, *memory, offsets, size), 40U);
      EXPECT_EQ(outcome(), "ack 39");
      EXPECT_EQ(sent.at(0).headers.message_number, 40U);
      EXPECT_EQ(memory->bytes, expected) << size;
    }
  }
}

TEST_F(Trains, IntoGpuMemoryTakeFewJobsAndAreAcknowledgedOnceThoseRetire) {
  std::vector<std::size_t> offsets;
  for (std::size_t i = 0; i < 64; ++i) offsets.push_back(i * 5 % 64 * 128);
  arrive(0, Opcode::write_only, device, offsets, 64);
  EXPECT_EQ(jobs.last_posted(), 2U);
  EXPECT_EQ(turn(), "");
  EXPECT_EQ(serve(), "ack 63");
}

TEST_F(Trains, StopAtAWriteThatIsOutOfRange) {
  for (const Memory* memory : {&host, &device}) {
    connect();
    EXPECT_EQ(arrive(0, Opcode::write_only, *memory, {0, 64, memory->bytes.size() - 63, 128}, 64),
              2U);
    EXPECT_EQ(outcome(), "access_nak 2");
    EXPECT_EQ(memory->slice(64, 64), pattern(64, 1));
    EXPECT_EQ(memory->slice(128, memory->bytes.size() - 128), Bytes(memory->bytes.size() - 128));
  }
}

TEST_F(Trains, ThatAreEarlyRepeatedOrMarkedGoPacketByPacket) {
  EXPECT_EQ(arrive(1, Opcode::write_only, host, {0, 64}, 64), 0U);
  EXPECT_EQ(turn(), "sequence_nak 0");
  EXPECT_TRUE(host.untouched());
  EXPECT_EQ(arrive(0, Opcode::write_only, host, {0, 64}, 64), 2U);
  EXPECT_EQ(arrive(1, Opcode::write_only, host, {512, 128}, 64), 0U);
  EXPECT_EQ(turn(), "ack 2");
  EXPECT_EQ(host.slice(512, 64), Bytes(64));
  origin.marked = true;
  EXPECT_EQ(arrive(3, Opcode::write_only, host, {0, 64}, 64), 0U);
  EXPECT_EQ(queue.counters().congestion_marks, 2U);
}

TEST_F(Trains, OfMiddlePacketsStayWithinTheirMessage) {
  for (const std::uint32_t packets : {5U, 4U}) {
    connect();
    std::ranges::fill(device.bytes, std::byte{});
    deliver(0, request(Opcode::write_first, device, 0, packets * kMtu), pattern(kMtu));
    arrive(1, Opcode::write_middle, device, {0, 0, 0}, kMtu);
    EXPECT_EQ(outcome(), packets == 5 ? "ack 3" : "invalid_nak 3");
    EXPECT_EQ(device.slice(3 * std::size_t{kMtu}, kMtu),
              packets == 5 ? pattern(kMtu, 2) : Bytes(kMtu));
  }
}

TEST_F(Trains, ThatBreakTheOrderOfOpcodesAreInvalid) {
  EXPECT_EQ(arrive(0, Opcode::write_middle, host, {0, 0}, kMtu), 0U);
  EXPECT_EQ(turn(), "invalid_nak 0");
  connect();
  deliver(0, request(Opcode::write_first, host, 0, 9 * kMtu), pattern(kMtu));
  EXPECT_EQ(arrive(1, Opcode::write_only, host, {0, 64}, 64), 0U);
  EXPECT_EQ(turn(), "invalid_nak 1");
}

TEST_F(Trains, LeaveAsTheSamePacketsAndEndWhereTheSizeOrKeyChanges) {
  host.fill();
  for (std::size_t i = 0; i < 15; ++i) post_write(100 * i, i < 5 ? 64 : 32, i < 10 ? 9 : 8);
  turn();
  EXPECT_EQ(in_trains, 12U);
  ASSERT_EQ(sent.size(), 15U);
  for (std::uint32_t i = 0; i < 15; ++i) {
    const std::uint32_t size = i < 5 ? 64 : 32;
    EXPECT_EQ(sent[i].headers, (wire::Headers{.opcode = Opcode::write_only,
                                              .ack_request = i == 14,
                                              .destination_queue = 77,
                                              .psn = kFirst + i,
                                              .address = 1000 + 100 * i,
                                              .key = i < 10 ? 9U : 8U,
                                              .length = size}));
    EXPECT_EQ(sent[i].payload, host.slice(std::size_t{100} * i, size));
  }
}

TEST_F(Trains, PostedAsOneRequestAreRepeatedFromAnyPacketAndCompleteTogether) {
  host.fill();
  std::vector<wire::Car> cars;
  for (std::size_t i = 0; i < 6; ++i) cars.push_back({&host.bytes[i * 3], 900 - i * 100});
  ASSERT_TRUE(queue.takes_trains(kMtu) && !queue.takes_trains(kMtu + 1));
  queue.post_train({.id = 7, .size = 50, .remote_key = 9, .cars = cars});
  turn();
  EXPECT_EQ(sent.size(), 6U);
  EXPECT_EQ(acknowledge(2, Syndrome::nak(NakCode::sequence_error)),
            "write_only 2, write_only 3, write_only 4, write_only 5");
  for (std::size_t i = 0; i < sent.size(); ++i) {
    EXPECT_EQ(sent[i].headers.address, cars[2 + i].address);
    EXPECT_EQ(sent[i].payload, host.slice((2 + i) * 3, 50));
  }
  EXPECT_EQ(queue.counters().retransmitted_packets, 4U);
  acknowledge(4);
  EXPECT_EQ(completed(), "");
  acknowledge(5);
  EXPECT_EQ(completed(), "7 ok");
}

TEST_F(Trains, LeaveOnlyAsFarAsTheSinkHasRoomAndTheKeyHolds) {
  post_write(0, 20 * kMtu);
  sink_room = 9;
  turn();
  ASSERT_EQ(sent.size(), 9U);
  EXPECT_TRUE(in_trains != 0 && sent.back().headers.ack_request);
  regions.remove(host.key);
  sink_room = ~0U;
  EXPECT_EQ(turn(), "");
  EXPECT_EQ(completed(), "1 local_access_error");
}

}  // namespace
}  // namespace wv::test
