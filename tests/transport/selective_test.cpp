// Selective repeat, on one rail and on several.
#include <set>

#include "transport/rig.hpp"
#include "wire/gap_report.hpp"

namespace wv::test {
namespace {

using wire::GapReport;

class Selective : public Rig {
 protected:
  explicit Selective(std::uint32_t rails = 1) {
    receiving.network = {.rails = rails, .pool = &early_packets};
    sending.patience = {.silence = std::chrono::seconds(5), .stall = std::chrono::seconds(30)};
    connect();
  }

  /// The peer lacks `missing`, and holds `first` to `last`.
  std::string report(std::uint32_t missing, std::uint32_t first, std::uint32_t last) {
    return report(missing, {first - missing, last + 1 - first});
  }
  std::string report(std::uint32_t missing, GapReport gap) {
    return answer(missing, {.syndrome = Syndrome::nak(NakCode::sequence_error),
                            .message_number = gap.message_number()});
  }
  GapReport reported() const { return GapReport::from(sent.at(0).headers.message_number); }

  void send_writes(std::uint32_t packets, const Memory& from) {
    post({.split = true, .local = buffers(from, 0, packets * kMtu)});
    turn();
  }
  std::string respond(std::uint32_t index) {
    return answer(index, {.opcode = Opcode::read_response_middle}, pattern(kMtu, index * kMtu));
  }
};

TEST_F(Selective, EarlyRequestsWaitAndThenExecuteInOrder) {
  EXPECT_EQ(answer(1, request(Opcode::write_only, host, 0, 16), pattern(16, 1)), "sequence_nak 0");
  EXPECT_EQ(reported(), (GapReport{1, 1}));
  EXPECT_EQ(answer(2, request(Opcode::write_only, host, 0, 12), pattern(12, 2)), "sequence_nak 0");
  EXPECT_EQ(reported(), (GapReport{1, 2}));
  EXPECT_TRUE(host.untouched());

  EXPECT_EQ(write(0, host, 0, 20), "ack 2");
  EXPECT_EQ(host.slice(0, 12), pattern(12, 2));
  EXPECT_EQ(host.slice(12, 4), pattern(4, 13));
  EXPECT_EQ(host.slice(16, 4), pattern(4, 16));
  EXPECT_EQ(early_packets.in_use(), 0U);
}

TEST_F(Selective, AnEarlyAtomicThatComesTwiceIsExecutedOnce) {
  answer(1, request(Opcode::fetch_add, host, 64));
  answer(1, request(Opcode::fetch_add, host, 64));
  EXPECT_EQ(write(0, host, 0, 4), "atomic_ack 1, ack 1");
  EXPECT_EQ(host.word(64), 5U);
}

TEST_F(Selective, OneQueueLeavesBuffersForOthersAndThenAsksToGoBack) {
  for (std::uint32_t index = 1; index <= 32; ++index) write(index, host, 0, 4);
  EXPECT_EQ(write(33, host, 0, 4), "sequence_nak 0");
  EXPECT_EQ(reported(), GapReport::go_back());
  EXPECT_EQ(early_packets.in_use(), 32U);
  queue.fail(Status::closed);
  EXPECT_EQ(early_packets.in_use(), 0U);
}

TEST_F(Selective, OnlyWhatWasLostIsSentAgain) {
  send_writes(10, host);
  EXPECT_EQ(report(2, 3, 5), "write_only 2");
  EXPECT_EQ(report(2, 8, 9), "write_only 6, write_only 7");
  EXPECT_EQ(report(2, 8, 9), "");
  EXPECT_EQ(completed(), "");
  acknowledge(9);
  EXPECT_EQ(completed(), "1 ok");
  EXPECT_EQ(queue.counters().retransmitted_packets, 3U);
}

TEST_F(Selective, AReportAcknowledgesNothing) {
  post(Verb::write, 8);
  send_writes(2, host);
  EXPECT_EQ(report(1, 2, 2), "write_only 1");
  EXPECT_EQ(completed(), "");
}

TEST_F(Selective, ALostRepeatIsFoundFromTheNextPacketWithNoTimeout) {
  send_writes(3, host);
  EXPECT_EQ(report(0, 1, 2), "write_only 0");
  send_writes(1, host);
  EXPECT_EQ(report(0, 1, 3), "write_only 0");
  EXPECT_EQ(queue.counters().timeouts, 0U);
}

TEST_F(Selective, ALostPayloadIsFetchedFromTheGpuAgain) {
  device.fill();
  send_writes(4, device);
  serve();
  EXPECT_EQ(report(1, 2, 3), "");
  EXPECT_EQ(serve(), "write_only 1");
  EXPECT_EQ(sent.at(0).payload, device.slice(kMtu, kMtu));
}

TEST_F(Selective, ARepairTakesStagingBuffersFromWhatWasFetchedAhead) {
  device.fill();
  send_writes(4, device);
  serve();
  send_writes(4, device);
  const std::vector<memory::Staging> of_other_queues = take_staging(jobs);
  report(1, 2, 3);
  EXPECT_EQ(serve(), "write_only 1, write_only 4, write_only 5, write_only 6, write_only 7");
  EXPECT_EQ(queue.counters().timeouts, 0U);
}

TEST_F(Selective, ADeadGpuIsFoundWhileTheSinkIsFullNowAndThen) {
  send_writes(1, device);
  for (int second = 0; second < 32; ++second) {
    now += std::chrono::seconds(1);
    for (const std::uint32_t room : {0U, ~0U}) {
      sink_room = room;
      turn();
    }
  }
  EXPECT_EQ(completed(), "1 gpu_stalled");
}

TEST_F(Selective, AnAnswerToAProbeDoesNotLengthenTheNextTimeout) {
  const auto first_timeout = [&](std::uint32_t index) {
    send_writes(1, host);
    const Duration timeout = queue.deadline() - now;
    for (int lost = 0; lost < 3; ++lost) wait_for_deadline();
    acknowledge(index);
    return timeout;
  };
  const Duration before = first_timeout(0);
  EXPECT_EQ(first_timeout(1), before);
}

TEST_F(Selective, ATimeoutRepeatsTwoPacketsAndTheAnswerShowsTheRest) {
  send_writes(40, host);
  EXPECT_EQ(wait_for_deadline(), "write_only 39, write_only 0");
  EXPECT_EQ(report(37, 39, 39), "write_only 37, write_only 38");
}

TEST_F(Selective, ThePeerMayStillAskToGoBack) {
  send_writes(3, host);
  EXPECT_EQ(report(0, GapReport::go_back()), "write_only 0, write_only 1, write_only 2");
}

TEST_F(Selective, ALostResponseRepeatsOnlyTheRestOfItsRequest) {
  post(Verb::read, 30 * kMtu);
  EXPECT_EQ(turn(), "read 0, read 15");
  std::string repeats;
  for (std::uint32_t index = 0; index < 30; ++index) repeats += index == 12 ? "" : respond(index);
  EXPECT_EQ(repeats, "read 12");
  respond(12);
  EXPECT_EQ(completed(), "1 ok");
  EXPECT_EQ(host.slice(0, std::size_t{30} * kMtu), pattern(std::size_t{30} * kMtu));
}

TEST_F(Selective, AReportOfPacketsNeverSentChangesNothing) {
  send_writes(3, host);
  EXPECT_EQ(report(0, 100, 4000), "");
  EXPECT_EQ(report(50, 51, 52), "");
  acknowledge(2);
  EXPECT_EQ(completed(), "1 ok");
}

class TwoRails : public Selective {
 protected:
  TwoRails() : Selective(2) {}

  std::set<std::uint32_t> rails_used() const {
    std::set<std::uint32_t> rails;
    for (const Sent& packet : sent) rails.insert(packet.rail);
    return rails;
  }
};

TEST_F(TwoRails, ShortMessagesTakeThePreferredRail) {
  receiving.network.first_rail = 1;
  connect();
  send_writes(2, host);
  EXPECT_EQ(rails_used(), std::set{1U});
}

TEST_F(TwoRails, OneRailOvertakingAnotherIsNoLoss) {
  send_writes(120, host);
  EXPECT_EQ(sent.at(59).rail, 0U);
  EXPECT_EQ(sent.at(60).rail, 1U);
  origin.rail = 1;
  EXPECT_EQ(report(0, 60, 119), "");
}

TEST_F(TwoRails, ASignalWaitsForDataOnASlowerRailAndIsAnsweredOnItsOwn) {
  origin.rail = 1;
  EXPECT_EQ(answer(1, request(Opcode::fetch_add, host, 64)), "sequence_nak 0");
  EXPECT_EQ(host.word(64), 0U);
  origin.rail = 0;
  write(0, host, 0, 16);
  EXPECT_EQ(host.word(64), 5U);
  EXPECT_EQ(sent.at(0).headers.opcode, Opcode::atomic_acknowledge);
  EXPECT_EQ(sent.at(0).rail, 1U);
}

TEST_F(TwoRails, ASilentRailHandsItsPacketsOverUntilItAnswersAgain) {
  send_writes(120, host);
  acknowledge(59);
  wait_for_deadline();
  report(60, GapReport::echo());
  EXPECT_EQ(queue.suspended_rails(), 0U);
  wait_for_deadline();
  EXPECT_EQ(queue.suspended_rails(), 2U);
  EXPECT_GE(std::ranges::count(sent, 0U, &Sent::rail), 60);
  acknowledge(119);
  EXPECT_EQ(completed(), "1 ok");

  send_writes(120, host);
  EXPECT_EQ(rails_used(), std::set{0U});
  origin.rail = 1;
  report(120, GapReport::echo());
  EXPECT_EQ(queue.suspended_rails(), 2U);
  respond(119);
  EXPECT_EQ(queue.suspended_rails(), 0U);
  send_writes(10, host);
  EXPECT_EQ(rails_used(), std::set{1U});
}

TEST_F(TwoRails, ARailThatCarriesReadsButNotTheirResponsesIsGivenUp) {
  post(Verb::read, 120 * kMtu);
  turn();
  for (std::uint32_t index = 0; index < 60; ++index) respond(index);
  wait_for_deadline();
  respond(59);
  origin.rail = 1;
  report(120, GapReport::echo());
  wait_for_deadline();
  EXPECT_EQ(queue.suspended_rails(), 2U);
}

TEST_F(TwoRails, OnlyATestIsAnsweredWithAFullPacket) {
  write(0, host, 0, kMtu);
  origin.rail = 1;
  EXPECT_EQ(write(0, host, 0, kMtu), "sequence_nak 1, ack 0");
  EXPECT_EQ(answer(0, {.opcode = Opcode::write_only, .length = kMtu}, Bytes(kMtu)),
            "sequence_nak 1, response_only 0, ack 0");
  EXPECT_EQ(sent.at(1).payload.size(), kMtu);
  EXPECT_EQ(rails_used(), std::set{1U});
}

// The last rail may work only towards this end.
TEST_F(TwoRails, RepeatsThatComeTogetherAreAcknowledgedOnEachOfTheirRails) {
  write(0, host, 0, 4);
  for (origin.rail = 0; origin.rail < 2; ++origin.rail) {
    deliver(0, request(Opcode::write_only, host, 0, 4), pattern(4));
  }
  turn();
  std::erase_if(sent, [](const Sent& each) { return each.headers.syndrome != Syndrome::ack(); });
  EXPECT_EQ(rails_used(), (std::set{0U, 1U}));
}

TEST_F(TwoRails, WhenAllAreSilentNoneIsGivenUpAndThePeerIsDead) {
  send_writes(120, host);
  while (queue.deadline() != kNever) wait_for_deadline();
  EXPECT_EQ(queue.suspended_rails(), 0U);
  EXPECT_EQ(completed(), "1 peer_dead");
}

}  // namespace
}  // namespace wv::test
