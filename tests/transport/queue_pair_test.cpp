// A queue pair's states, the timing of its acknowledgements, and its order on a slow GPU.
#include <gmock/gmock.h>

#include "transport/rig.hpp"
#include "warpverbs/error.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;
using transport::State;

using States = Rig;

TEST_F(States, SetUpStepsComeInOrder) {
  EXPECT_THROW(queue.ready_to_receive(receiving), Error);
  queue.initialize({});
  EXPECT_THROW(queue.initialize({}), Error);
  EXPECT_THROW(queue.ready_to_send(sending), Error);
  queue.ready_to_receive(receiving);
  queue.ready_to_send(sending);
  EXPECT_EQ(queue.state(), State::ready_to_send);
}

TEST_F(States, AnAttributeOutOfRangeIsRefusedAndChangesNothing) {
  queue.initialize({});
  for (const transport::ReceiveAttributes& bad :
       std::initializer_list<transport::ReceiveAttributes>{{.mtu = 128},
                                                           {.mtu = 1500},
                                                           {.mtu = 8192},
                                                           {.peer_queue = 1U << 24},
                                                           {.max_reads = 257},
                                                           {.rnr_timer = 32},
                                                           {.longest_rnr_timer = 32}}) {
    EXPECT_THROW(queue.ready_to_receive(bad), Error);
  }
  queue.ready_to_receive(receiving);
  for (const transport::SendAttributes& bad :
       std::initializer_list<transport::SendAttributes>{{.timeout = 32},
                                                        {.retry_count = 8},
                                                        {.rnr_retry = 8},
                                                        {.max_reads = 257},
                                                        {.window = 0},
                                                        {.window = 4097}}) {
    EXPECT_THROW(queue.ready_to_send(bad), Error);
  }
  EXPECT_EQ(queue.state(), State::ready_to_receive);
}

TEST_F(States, WorkAndPacketsAreTakenOnlyOnceTheStateAllows) {
  const wire::Headers write = request(Opcode::write_only, host, 0, 4);
  EXPECT_EQ(queue.post_receive({}), Status::not_connected);
  queue.initialize({});
  EXPECT_EQ(queue.post_receive({}), Status::ok);
  EXPECT_EQ(answer(0, write, pattern(4)), "");
  EXPECT_TRUE(host.untouched());
  queue.ready_to_receive(receiving);
  EXPECT_EQ(answer(0, write, pattern(4)), "ack 0");
  EXPECT_EQ(queue.post_send({}), Status::not_connected);
}

TEST_F(States, AFullQueueSaysPending) {
  connect();
  while (queue.send_room() != 0) post({});
  while (queue.receive_room() != 0) post_receive();
  EXPECT_EQ(queue.post_send({}), Status::pending);
  EXPECT_EQ(queue.post_receive({}), Status::pending);
  turn();
  acknowledge(2);
  EXPECT_EQ(queue.send_room(), 3U);
}

TEST_F(States, TheErrorStateFlushesOldWorkAndNew) {
  connect();
  post({.signalled = false});
  post_receive();
  turn();
  queue.fail(Status::closed);
  post({});
  post_receive();
  EXPECT_EQ(completed(), "1 flushed, 2 flushed, 3 flushed, 4 flushed");
  EXPECT_EQ(answer(0, request(Opcode::write_only, host, 0, 4), pattern(4)), "");
  EXPECT_TRUE(host.untouched());
  EXPECT_EQ(queue.failure(), Status::closed);
  EXPECT_EQ(queue.deadline(), kNever);
  EXPECT_TRUE(queue.idle());
}

TEST_F(States, ResetForgetsWorkAndReturnsItsStagingBuffers) {
  connect();
  post({.local = buffers(device, 0, 10 * kMtu)});
  answer(0, request(Opcode::read_request, device, 0, 10 * kMtu));
  answer(10, request(Opcode::fetch_add, device));
  EXPECT_EQ(free_staging(jobs), detail::kStagingBuffers - 21);
  connect();
  EXPECT_EQ(serve(), "");
  EXPECT_EQ(completed(), "");
  EXPECT_EQ(free_staging(jobs), detail::kStagingBuffers);
}

TEST_F(States, CompletionQueueOverflowIsReportedAndFailsTheQueuePair) {
  connect();
  for (std::uint32_t i = 0; i <= 64; ++i) {
    ASSERT_FALSE(completions.overflowed());
    post({});
    turn();
    acknowledge(i);
  }
  EXPECT_TRUE(completions.overflowed());
  EXPECT_EQ(queue.failure(), Status::completion_overflow);
  EXPECT_THAT(completed(), testing::EndsWith("64 ok"));
}

class Acknowledgements : public Connected {
 protected:
  void converse() {
    post({.signalled = false});
    turn();
  }
};

TEST_F(Acknowledgements, OneCoversABatch) {
  for (std::uint32_t i = 0; i < 9; ++i) deliver(i, request(Opcode::write_only, host));
  EXPECT_TRUE(queue.owes_peer());
  EXPECT_EQ(turn(), "ack 8");
  EXPECT_TRUE(queue.idle());
}

TEST_F(Acknowledgements, ANakIsNotLostToADuplicate) {
  write(0, host, 0, 0);
  deliver(2, request(Opcode::write_only, host));
  EXPECT_EQ(write(0, host, 0, 0), "sequence_nak 1");
}

TEST_F(Acknowledgements, InAConversationOneRidesBehindTheReply) {
  converse();
  EXPECT_EQ(write(0, host, 0, 1), "");
  post({});
  EXPECT_EQ(turn(), "write_only 1, ack 0");
}

TEST_F(Acknowledgements, AmongUnhurriedRepliesOneServesSixteenRequests) {
  post({.unhurried = true});
  turn();
  for (std::uint32_t index = 0; index < 15; ++index) {
    EXPECT_EQ(write(index, host, 0, 1), "");
    now += 30us;
    acknowledge(index);
    post({.unhurried = true});
    EXPECT_THAT(turn(), testing::Not(testing::HasSubstr("ack")));
  }
  EXPECT_EQ(write(15, host, 0, 1), "ack 15");
}

TEST_F(Acknowledgements, AmongUnhurriedRepliesAPeerThatWaitsIsSoonAnsweredAtOnce) {
  post({.unhurried = true});
  turn();
  EXPECT_EQ(write(0, host, 0, 1), "");
  EXPECT_EQ(wait_for_deadline(), "ack 0");
  EXPECT_LE(now, Time(40us));
  post({.unhurried = true});
  turn();
  EXPECT_EQ(write(1, host, 0, 1), "ack 1");
  post({.unhurried = true});
  turn();
  EXPECT_EQ(answer(2, request(Opcode::fetch_add, host, 8)), "atomic_ack 2");
}

TEST_F(Acknowledgements, AHeldOneGoesAloneWithinMicroseconds) {
  converse();
  write(0, host, 0, 1);
  EXPECT_EQ(wait_for_deadline(), "ack 0");
  EXPECT_LE(now, Time(20us));
  EXPECT_EQ(write(1, host, 0, 1), "ack 1") << "the conversation is over";
}

TEST_F(Acknowledgements, EachWaitInVainMakesWaitsRarer) {
  std::string waits;
  for (std::uint32_t i = 0; i < 15; ++i) {
    converse();
    const bool held = write(i, host, 0, 1).empty();
    if (held) wait_for_deadline();
    waits += held ? 'w' : '.';
  }
  EXPECT_EQ(waits, "w.w...w.......w");
}

TEST_F(Acknowledgements, NaksAndReadResponsesAreNeverHeld) {
  converse();
  EXPECT_EQ(write(1, host, 0, 1), "sequence_nak 0");
  converse();
  EXPECT_EQ(answer(0, request(Opcode::read_request, host, 0, 8)), "response_only 0");
}

class Prompt : public Rig {
 protected:
  Prompt() : Rig(wire::Service::reliable, false, kNumber, true) { connect(); }
};

TEST_F(Prompt, ASendCompletesBeforeItsReplyAtBothEnds) {
  post_receive();
  post({});
  turn();
  deliver(0, {.opcode = Opcode::acknowledge, .syndrome = Syndrome::ack()});
  deliver(0, request(Opcode::send_only, host));
  post({});
  EXPECT_EQ(turn(), "ack 0, write_only 1");
  ASSERT_TRUE(completions.poll(completion));
  EXPECT_FALSE(completion.is_receive);
  EXPECT_EQ(write(1, host, 0, 1), "ack 1") << "none is held back";
}

TEST_F(Prompt, AnAcknowledgementStillRidesBehindAPlainWrite) {
  deliver(0, request(Opcode::write_only, host));
  post({});
  EXPECT_EQ(turn(), "write_only 0, ack 0");
}

using SlowGpu = Connected;

TEST_F(SlowGpu, NothingTellsOfDataBeforeItIsPlaced) {
  post_receive();
  EXPECT_EQ(write(0, device, 0, 100), "");
  EXPECT_EQ(write(1, host, 0, 8), "");
  EXPECT_EQ(answer(2, request(Opcode::fetch_add, host, 8)), "");
  EXPECT_EQ(answer(3, request(Opcode::send_only, host)), "");
  EXPECT_TRUE(host.untouched());
  EXPECT_EQ(completed(), "");
  EXPECT_EQ(serve(), "atomic_ack 2, ack 3");
  EXPECT_EQ(device.slice(0, 100), pattern(100));
  EXPECT_EQ(host.slice(0, 8), pattern(8));
  EXPECT_EQ(completed(), "1 ok");
}

TEST_F(SlowGpu, TheSignalAtTheEndOfAWriteIsHeldAndItsDataIsNot) {
  wire::Headers marked = request(Opcode::write_only, host, 3, 21);
  marked.solicited = true;
  EXPECT_EQ(write(0, device, 0, 100), "");
  const Bytes before = host.slice(16, 8);
  EXPECT_EQ(answer(1, marked, pattern(21)), "");
  EXPECT_EQ(host.slice(3, 13), pattern(13));
  EXPECT_EQ(host.slice(16, 8), before);
  EXPECT_EQ(serve(), "ack 1");
  EXPECT_EQ(host.slice(3, 21), pattern(21));
}

TEST_F(SlowGpu, NothingOvertakesAHeldSignal) {
  for (const wire::Headers& next :
       {request(Opcode::write_only, host, 4, 8), request(Opcode::write_only, device, 0, 8),
        request(Opcode::send_only, host), request(Opcode::fetch_add, device)}) {
    connect();
    post_receive(buffers(host, 4, 8));
    write(0, device, 64, 100);
    write(1, host, 0, 8);
    const Bytes payload = pattern(next.opcode == Opcode::fetch_add ? 0 : 8, 50);
    answer(2, next, payload);
    EXPECT_EQ(serve(), "rnr_nak 2");
    EXPECT_EQ(host.slice(0, 8), pattern(8));
  }
}

TEST_F(SlowGpu, ARetryDrawsAnRnrNakButAPromptDuplicateDoesNot) {
  write(0, device, 0, 100);
  EXPECT_EQ(write(0, device, 0, 100), "");
  now += 2ms;
  EXPECT_EQ(write(0, device, 0, 100), "rnr_nak 0");
  EXPECT_EQ(serve(), "ack 0");
  EXPECT_EQ(jobs.last_posted(), 1U);
}

TEST_F(SlowGpu, ARetriedReadDrawsAnRnrNak) {
  const wire::Headers read = request(Opcode::read_request, device, 0, 100);
  answer(0, read);
  now += 2ms;
  EXPECT_EQ(answer(0, read), "rnr_nak 0");
  EXPECT_EQ(serve(), "response_only 0");
}

TEST_F(SlowGpu, TheRnrNakNamesAnOutstandingPacketBehindALateDuplicateRead) {
  const wire::Headers read = request(Opcode::read_request, device, 0, 100);
  answer(0, read);
  serve();
  answer(0, read);
  EXPECT_EQ(write(1, host, 0, 1), "");
  now += 2ms;
  EXPECT_EQ(write(1, host, 0, 1), "rnr_nak 1");
  EXPECT_EQ(answer(2, request(Opcode::send_only, host)), "rnr_nak 2");
}

TEST_F(SlowGpu, JobsThatRetireWithNothingToSendDoNotHideTheDelay) {
  const auto quiet_write = [this](std::uint32_t index, const Memory& to) {
    wire::Headers headers = request(Opcode::write_only, to, 0, 8);
    headers.ack_request = false;
    deliver(index, headers, pattern(8));
  };
  write(0, host, 64, 1);
  quiet_write(1, device);
  quiet_write(2, host);
  write(3, device, 64, 100);
  now += 2ms;
  gpu.serve(1);
  EXPECT_EQ(turn(), "");
  EXPECT_EQ(write(3, device, 64, 100), "rnr_nak 1");
}

TEST_F(SlowGpu, AFullJobRingDrawsAnRnrNakAndStillTakesResponses) {
  post({.verb = Verb::read, .local = buffers(device, 1000, 100)});
  turn();
  while (jobs.has_room(1, memory::Priority::request)) jobs.place(device.at(0), pattern(1));
  EXPECT_EQ(write(0, device, 64, 100), "rnr_nak 0");
  answer(0, {.opcode = Opcode::read_response_only}, pattern(100));
  serve();
  EXPECT_EQ(completed(), "1 ok");
  EXPECT_EQ(device.slice(64, 100), Bytes(100));
}

TEST_F(SlowGpu, MoreSignalsThanCanBeHeldArriveAllTheSame) {
  constexpr std::uint32_t kSignals = 3000;
  const auto signal = [this](std::uint32_t index) {
    deliver(index, request(Opcode::write_only, host, std::size_t{8} * index, 8), pattern(8));
  };
  write(0, device, 0, 100);
  for (std::uint32_t i = 1; i <= kSignals; ++i) signal(i);
  EXPECT_THAT(serve(), testing::StartsWith("rnr_nak"));
  for (auto i = static_cast<std::uint32_t>(sent.at(0).headers.psn - kFirst); i <= kSignals; ++i) {
    ASSERT_EQ(host.word(std::size_t{8} * i), 0U);
    signal(i);
  }
  EXPECT_EQ(turn(), "ack 3000");
  for (std::size_t i = 1; i <= kSignals; ++i) ASSERT_EQ(host.slice(8 * i, 8), pattern(8));
}

TEST_F(SlowGpu, ARegionRemovedWhileItsRequestWaitsIsNotTouched) {
  for (const Opcode opcode : {Opcode::write_only, Opcode::fetch_add, Opcode::read_request}) {
    const Memory brief = add_memory(false);
    connect();
    write(0, device, 0, 100);
    answer(1, request(opcode, brief, 0, 8), pattern(opcode == Opcode::write_only ? 8 : 0));
    regions.remove(brief.key);
    EXPECT_EQ(serve(), "access_nak 1");
    EXPECT_TRUE(brief.untouched());
    EXPECT_EQ(queue.state(), State::error);
  }
}

}  // namespace
}  // namespace wv::test
