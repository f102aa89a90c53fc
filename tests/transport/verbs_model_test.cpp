// What the verbs API adds to a reliable connection: shared receives, draining, events, the
// solicited bit and atomic writes.
#include "transport/rig.hpp"
#include "warpverbs/error.hpp"

namespace wv::test {
namespace {

using transport::Event;
using transport::State;

constexpr wire::Headers kSend{.opcode = Opcode::send_only, .ack_request = true};

struct Sharing : Rig {
  Sharing() : Rig(transport::Service::reliable, true) { connect(); }
};

TEST_F(Sharing, AMessageTakesTheOldestReceiveInThatQueuesOwnDomain) {
  EXPECT_EQ(queue.post_receive({}), Status::invalid_argument);
  EXPECT_EQ(answer(0, kSend, pattern(4)), "rnr_nak 0");
  post_shared(4);
  post_shared(0);
  EXPECT_EQ(answer(0, kSend, pattern(4)), "ack 0");
  EXPECT_EQ(pool.slice(0, 4), pattern(4));
  EXPECT_EQ(write(1, host, 0, 4), "ack 1");
  EXPECT_EQ(completed(), "1 ok");
  EXPECT_EQ(answer(2, request(Opcode::write_only_immediate, host)), "ack 2");
  EXPECT_EQ(completed(), "2 ok");
}

TEST_F(Sharing, MessagesOfTwoQueuePairsInterleave) {
  transport::QueuePair other({}, regions, jobs, completions, completions,
                             {.shared_receives = &shared});
  other.initialize(protection);
  other.ready_to_receive({});
  post_shared(2 * kMtu);
  post_shared(0);
  deliver(0, {.opcode = Opcode::send_first}, pattern(kMtu));
  other.receive({kSend, {}}, now);
  deliver(1, {.opcode = Opcode::send_last}, pattern(1));
  EXPECT_EQ(completed(), "2 ok, 1 ok");
}

TEST_F(Sharing, ReceivesThatWaitForTheGpuKeepTheirOwnLists) {
  const Memory target = add_memory(true, Access::all, shared.domain());
  for (std::uint32_t i = 0; i < 8; ++i) {
    const transport::Segment segment{target.at(std::size_t{100} * i), 100, target.key};
    ASSERT_EQ(shared.post({i, {{&segment, 1}}}), Status::ok);
    deliver(i, kSend, pattern(100, std::size_t{100} * i));
  }
  EXPECT_EQ(turn(), "");
  EXPECT_EQ(completed(), "");
  EXPECT_EQ(serve(), "ack 7");
  EXPECT_EQ(completed(), "0 ok, 1 ok, 2 ok, 3 ok, 4 ok, 5 ok, 6 ok, 7 ok");
  EXPECT_EQ(target.slice(0, 800), pattern(800));
}

TEST_F(Sharing, FallingBelowTheLimitIsReportedOnce) {
  for (int i = 0; i < 3; ++i) post_shared(0);
  shared.arm(2);
  answer(0, kSend);
  EXPECT_EQ(raised(), Events{});
  answer(1, kSend);
  EXPECT_EQ(raised(), Events{Event::shared_limit});
  answer(2, kSend);
  EXPECT_EQ(raised(), Events{});
}

TEST_F(Sharing, FailingFlushesOnlyWhatItHasTakenAndSaysThatItTakesNoMore) {
  post_shared(2 * kMtu);
  post_shared(0);
  deliver(0, {.opcode = Opcode::send_first}, pattern(kMtu));
  queue.fail(Status::flushed);
  EXPECT_EQ(completed(), "1 flushed");
  EXPECT_EQ(raised(), Events{Event::last_receive});
  answer(1, kSend);
  EXPECT_EQ(shared.size(), 1U);
}

TEST_F(Sharing, ItHasLimitsAndKeepsItsOrderWhenResized) {
  const std::array<transport::Segment, 3> long_list{};
  EXPECT_EQ(shared.post({0, {long_list}}), Status::too_large);
  EXPECT_THROW(transport::SharedReceiveQueue({}, 1, kMaxSegments + 1), Error);
  post_shared(0);
  answer(0, kSend);
  for (std::uint32_t size = 1; size <= 4; ++size) post_shared(size);
  EXPECT_EQ(shared.post({}), Status::pending);
  EXPECT_FALSE(shared.resize(3));
  EXPECT_TRUE(shared.resize(5));
  post_shared(5);
  for (std::uint32_t size = 1; size <= 5; ++size) answer(size, kSend, pattern(size));
  EXPECT_EQ(completed(), "1 ok, 2 ok, 3 ok, 4 ok, 5 ok, 6 ok");
}

using Draining = Connected;

TEST_F(Draining, WhatHasBegunFinishesAndTheRestWaits) {
  sending.window = 2;
  connect();
  post(Verb::send, 3 * kMtu);
  post(Verb::send, 4);
  EXPECT_EQ(turn(), "send_first 0, send_middle 1");
  queue.drain(true);
  post({.local = buffers(device, 0, 4)});
  EXPECT_EQ(acknowledge(1), "send_last 2");
  EXPECT_EQ(wait_for_deadline(), "send_last 2");
  EXPECT_FALSE(queue.drained());
  EXPECT_EQ(raised(), Events{});
  EXPECT_EQ(acknowledge(2), "");
  EXPECT_EQ(completed(), "1 ok");
  EXPECT_EQ(raised(), Events{Event::drained});
  write(0, host, 0, 4);
  EXPECT_EQ(wait_for_deadline(), "ack 0");
  EXPECT_EQ(raised(), Events{});
  EXPECT_TRUE(queue.drained() && queue.idle());
  EXPECT_EQ(queue.deadline(), kNever);
  queue.resume();
  EXPECT_EQ(turn(), "send_only 3");
  EXPECT_EQ(serve(), "write_only 4");
}

TEST_F(Draining, ItsLastPacketAsksForAnAcknowledgementEvenIfATurnEndedBeforeIt) {
  sending.window = transport::kMaxWindow;
  connect();
  post(Verb::write, 128 * kMtu);
  turn();
  acknowledge(63);
  acknowledge(127);
  post(Verb::write, 128 * kMtu);
  post(Verb::write, 4);
  post(Verb::write, 4);
  ASSERT_EQ(queue.transmit(*this, now), 128U);
  ASSERT_FALSE(sent.back().headers.ack_request);
  queue.drain(false);
  post(Verb::write, 4);
  ASSERT_EQ(turn(), "write_only 256");
  EXPECT_TRUE(sent[0].headers.ack_request);
}

TEST_F(Draining, AnIdleQueueIsDrainedAtOnceAndSaysSoOnlyIfAsked) {
  EXPECT_THROW(queue.resume(), Error);
  queue.drain(false);
  EXPECT_THROW(queue.drain(true), Error);
  EXPECT_EQ(raised(), Events{});
  queue.resume();
  queue.drain(true);
  EXPECT_EQ(raised(), Events{Event::drained});
}

TEST_F(Draining, ABadRequestWaitsLikeAnyOther) {
  queue.drain(false);
  post({.verb = Verb::invalidate});
  post({.refusal = Status::too_large});
  EXPECT_EQ(turn(), "");
  EXPECT_EQ(completed(), "");
  queue.resume();
  turn();
  EXPECT_EQ(completed(), "1 invalid_argument, 2 flushed");
}

TEST_F(Draining, RetryCountsAndReadLimitsChangeOnlyThen) {
  EXPECT_THROW(queue.adjust({.access = Access::none, .retry_count = 0}), Error);
  queue.drain(false);
  EXPECT_THROW(queue.adjust({.access = Access::none, .timeout = 32}), Error);
  EXPECT_EQ(write(0, host, 0, 4), "ack 0");
  post(Verb::read, 4);
  queue.adjust({.max_reads = 0});
  queue.resume();
  EXPECT_EQ(turn(), "");
  EXPECT_EQ(completed(), "1 invalid_argument");

  connect();
  queue.drain(false);
  queue.adjust({.retry_count = 0});
  queue.resume();
  post(Verb::write, 4);
  turn();
  EXPECT_EQ(wait_for_deadline(), "");
  EXPECT_EQ(completed(), "2 peer_dead");
}

using Model = Connected;

TEST_F(Model, RightsAndTheRnrTimerChangeAtAnyTime) {
  queue.adjust({.access = Access::remote_read, .rnr_timer = 3});
  answer(0, kSend);
  EXPECT_EQ(sent.at(0).headers.syndrome, Syndrome::rnr_nak(3));
  EXPECT_EQ(write(0, host, 0, 4), "invalid_nak 0");
}

TEST_F(Model, ARefusedWriteWithAnImmediateFailsItsReceive) {
  post_receive();
  post_receive();
  EXPECT_EQ(answer(0, request(Opcode::write_only_immediate, pool, 0, 4), pattern(4)),
            "access_nak 0");
  EXPECT_EQ(completed(), "1 remote_access_error, 2 flushed");
}

TEST_F(Model, OnlyAFirstRequestBeforeItCanSendEstablishesIt) {
  write(0, host, 0, 4);
  EXPECT_EQ(raised(), Events{});
  queue.reset();
  queue.initialize(protection);
  queue.ready_to_receive(receiving);
  write(0, host, 0, 4);
  EXPECT_EQ(raised(), Events{Event::established});
  write(1, host, 0, 4);
  EXPECT_EQ(raised(), Events{});
  EXPECT_EQ(queue.next_receive_psn(), kFirst + 2);
}

TEST_F(Model, AFailureThatNoCompletionExplainsIsAnEvent) {
  write(0, host, host.bytes.size(), 4);
  turn();
  EXPECT_EQ(raised(), Events{Event::access_error});
  connect();
  answer(0, request(Opcode::fetch_add, host, 1));
  EXPECT_EQ(raised(), Events{Event::request_error});
  connect();
  post_receive();
  answer(0, kSend, pattern(1));
  EXPECT_EQ(completed(), "1 receive_too_small");
  EXPECT_EQ(raised(), Events{});
  connect();
  for (std::uint32_t i = 0; queue.state() != State::error; ++i) {
    post_receive();
    answer(i, kSend);
  }
  EXPECT_EQ(raised(), Events{Event::fatal});
}

TEST_F(Model, OnlyAPacketThatCompletesAReceiveIsSolicited) {
  post({.verb = Verb::send, .solicited = true, .local = buffers(host, 0, kMtu + 1)});
  post({.solicited = true});
  post({.has_immediate = true, .solicited = true});
  turn();
  std::vector<bool> bits;
  for (const Sent& packet : sent) bits.push_back(packet.headers.solicited);
  EXPECT_EQ(bits, (std::vector{false, true, false, true}));
  EXPECT_EQ(queue.next_send_psn(), kFirst + 4);
  for (const bool solicited : {false, true}) {
    post_receive();
    answer(solicited ? 1 : 0, {.opcode = Opcode::send_only, .solicited = solicited});
    completed();
    EXPECT_EQ(completion.solicited, solicited);
  }
}

using AtomicWrite = Connected;

TEST_F(AtomicWrite, ItCarriesItsWordAndWaitsForAnEmptyReadResponse) {
  post({.verb = Verb::atomic_write, .remote_address = 64, .operand = 0x0807060504030201});
  ASSERT_EQ(turn(), "atomic_write 0");
  EXPECT_EQ(sent[0].payload, pattern(8));
  EXPECT_EQ(sent[0].headers.length, 8U);
  EXPECT_EQ(sent[0].headers.address, 64U);
  EXPECT_EQ(acknowledge(0), "atomic_write 0");
  answer(0, {.opcode = Opcode::read_response_only});
  EXPECT_EQ(completed(), "1 ok");
  EXPECT_TRUE(completion.verb == Verb::atomic_write && completion.size == 8);
}

TEST_F(AtomicWrite, ItNeedsOnlyTheRightToWriteFollowsEarlierWritesAndHappensOnce) {
  queue.adjust({.access = Access::remote_write});
  const wire::Headers word = request(Opcode::atomic_write, host, 8, 8);
  write(0, device, 0, 100);
  EXPECT_EQ(answer(1, word, pattern(8)), "");
  EXPECT_TRUE(host.untouched());
  ASSERT_EQ(serve(), "response_only 1");
  EXPECT_TRUE(sent[0].payload.empty());
  EXPECT_EQ(host.slice(8, 8), pattern(8));
  std::ranges::fill(host.bytes, std::byte{});
  EXPECT_EQ(answer(1, word, pattern(8)), "response_only 1");
  EXPECT_TRUE(host.untouched());
}

TEST_F(AtomicWrite, ItIsOneAlignedWord) {
  struct Case {
    std::size_t offset;
    std::uint32_t length;
    std::size_t payload;
  };
  for (const Case bad : {Case{4, 8, 8}, {0, 4, 8}, {0, 8, 4}, {0, 16, 16}, {0, 0, 0}}) {
    connect();
    EXPECT_EQ(answer(0, request(Opcode::atomic_write, host, bad.offset, bad.length),
                     pattern(bad.payload)),
              "invalid_nak 0");
  }
  EXPECT_TRUE(host.untouched());
}

}  // namespace
}  // namespace wv::test
