// What a queue pair sends for its own requests, and what it makes of the responses.
#include <gmock/gmock.h>

#include "transport/rig.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;
using testing::StartsWith;
using transport::State;

class Requester : public Connected {
 protected:
  std::string respond(std::uint32_t index, Opcode opcode, std::size_t size = kMtu) {
    return answer(index, {.opcode = opcode}, pattern(size, std::size_t{index} * kMtu));
  }

  /// Lets timers run out until the queue pair fails. Returns how long that took.
  Duration wait_for_failure() {
    const Time start = now;
    for (int i = 0; i < 1000 && queue.state() != State::error; ++i) wait_for_deadline();
    return now - start;
  }
};

TEST_F(Requester, SequenceNumbersCompareAcrossTheWrap) {
  for (int i = 0; i < 4; ++i) post(Verb::write, 1);
  turn();
  ASSERT_EQ(sent.size(), 4U);
  EXPECT_EQ(sent[1].headers.psn.value(), 0xffffffU);
  EXPECT_EQ(sent[2].headers.psn.value(), 0U);
  acknowledge(2);
  EXPECT_EQ(completed(), "1 ok, 2 ok, 3 ok");
  acknowledge(1);
  EXPECT_EQ(completed(), "");
  EXPECT_EQ(queue.progress(), 3U);
}

TEST_F(Requester, AResponseToNothingIsCountedAndIgnored) {
  post(Verb::write, 1);
  turn();
  acknowledge(1);
  acknowledge(Psn::kMask, Syndrome::nak(NakCode::remote_access_error));
  acknowledge(0, Syndrome{0x40});
  respond(5, Opcode::read_response_only);
  EXPECT_EQ(queue.counters().stray_responses, 4U);
  EXPECT_EQ(completed(), "");
  EXPECT_TRUE(host.untouched());
}

TEST_F(Requester, AReadTakesOneSequenceNumberForEachResponse) {
  post(Verb::read, 2 * kMtu + 1);
  post(Verb::send, 0);
  EXPECT_EQ(turn(), "read 0, send_only 3");
  respond(0, Opcode::read_response_first);
  respond(1, Opcode::read_response_middle);
  EXPECT_EQ(completed(), "");
  respond(2, Opcode::read_response_last, 1);
  EXPECT_EQ(completed(), "1 ok");
  EXPECT_EQ(host.slice(0, 2 * kMtu + 1), pattern(2 * kMtu + 1));
}

TEST_F(Requester, AnAcknowledgementThatPassesAReadOrAtomicForcesARetry) {
  for (const auto& [verb, retry] : {std::pair(Verb::read, "read 1, write_only 2"),
                                    std::pair(Verb::fetch_add, "fetch_add 1, write_only 2")}) {
    connect();
    post(Verb::write, 1);
    post(verb, 8);
    post(Verb::write, 1);
    turn();
    EXPECT_EQ(acknowledge(2), retry);
    EXPECT_EQ(queue.progress(), 1U);
  }
  EXPECT_EQ(completed(), "1 ok, 4 ok");
}

TEST_F(Requester, RetransmissionResumesInMidMessage) {
  host.fill();
  post({.has_immediate = true, .local = buffers(host, 0, 3 * kMtu + 5)});
  EXPECT_EQ(turn(), "write_first 0, write_middle 1, write_middle 2, write_last_immediate 3");
  EXPECT_EQ(acknowledge(2, Syndrome::nak(NakCode::sequence_error)),
            "write_middle 2, write_last_immediate 3");
  EXPECT_EQ(sent.at(0).payload, pattern(kMtu, 512));
  EXPECT_EQ(sent.at(1).payload, pattern(5, 768));
  EXPECT_EQ(queue.counters().retransmitted_packets, 2U);
  EXPECT_EQ(acknowledge(2, Syndrome::nak(NakCode::sequence_error)), "") << "one gap, one repair";
}

TEST_F(Requester, AReadResumesAtItsFirstMissingResponse) {
  post({.verb = Verb::read, .local = buffers(host, 0, 3 * kMtu), .remote_address = 0x1000});
  turn();
  respond(0, Opcode::read_response_first);
  EXPECT_EQ(respond(2, Opcode::read_response_last), "read 1");
  EXPECT_EQ(sent.at(0).headers.address, 0x1000 + kMtu);
  EXPECT_EQ(sent.at(0).headers.length, 2 * kMtu);
}

TEST_F(Requester, ASplitWriteGoesAsSinglePacketWrites) {
  post({.split = true, .local = buffers(host, 0, kMtu + 3), .remote_address = 0x1000});
  EXPECT_EQ(turn(), "write_only 0, write_only 1");
  EXPECT_EQ(sent.at(1).headers.address, 0x1000 + kMtu);
  EXPECT_EQ(sent.at(1).headers.length, 3U);
  EXPECT_EQ(sent.at(1).headers.destination_queue, 77U);
}

TEST_F(Requester, ARetryCountOfSevenIsJustSeven) {
  post(Verb::write, 1);
  turn();
  for (int i = 0; i < 7; ++i) ASSERT_EQ(wait_for_deadline(), "write_only 0");
  EXPECT_EQ(wait_for_deadline(), "");
  EXPECT_EQ(completed(), "1 peer_dead");
}

TEST_F(Requester, AnRnrRetryOfSevenIsForEver) {
  post(Verb::send, 1);
  turn();
  for (int i = 0; i < 100; ++i) {
    acknowledge(0, Syndrome::rnr_nak(1));
    ASSERT_EQ(wait_for_deadline(), "send_only 0");
  }
  acknowledge(0);
  EXPECT_EQ(completed(), "1 ok");
}

TEST_F(Requester, ProgressResetsBothRetryCounters) {
  sending.retry_count = sending.rnr_retry = 1;
  connect();
  for (int i = 0; i < 3; ++i) post(Verb::send, 1);
  turn();
  for (std::uint32_t i = 0; i < 2; ++i) {
    acknowledge(i, Syndrome::rnr_nak(1));
    wait_for_deadline();
    wait_for_deadline();
    acknowledge(i);
  }
  wait_for_deadline();
  acknowledge(2, Syndrome::rnr_nak(1));
  wait_for_deadline();
  EXPECT_EQ(completed(), "1 ok, 2 ok");
  acknowledge(2, Syndrome::rnr_nak(1));
  EXPECT_EQ(completed(), "3 peer_slow");
}

TEST_F(Requester, RnrTimerZeroIsTheLongestWait) {
  post(Verb::send, 1);
  turn();
  acknowledge(0, Syndrome::rnr_nak(0));
  EXPECT_EQ(queue.deadline() - now, 655'360us);
  now += 655'359us;
  EXPECT_EQ(turn(), "");
  EXPECT_EQ(wait_for_deadline(), "send_only 0");
}

TEST_F(Requester, TheTimeoutCodeIsAPowerOfTwoAndZeroIsNone) {
  for (const auto& [code, deadline] :
       {std::pair(0, kNever), std::pair(1, now + 8'192ns), std::pair(14, now + 67'108'864ns),
        std::pair(31, now + 8'796'093'022'208ns)}) {
    sending.timeout = static_cast<std::uint8_t>(code);
    connect();
    post(Verb::write, 1);
    turn();
    EXPECT_EQ(queue.deadline(), deadline) << code;
  }
}

TEST_F(Requester, AZeroLengthWriteToASilentPeerEndsInPeerDead) {
  sending.patience = {.silence = 2s, .stall = 60s};
  connect();
  post({.signalled = false});
  EXPECT_EQ(turn(), "write_only 0");
  const Duration waited = wait_for_failure();
  EXPECT_TRUE(waited >= 2s && waited <= 2250ms) << waited.count();
  EXPECT_EQ(completed(), "1 peer_dead");
  EXPECT_EQ(queue.failure(), Status::peer_dead);
}

TEST_F(Requester, ASlowPeerIsToldFromADeadOne) {
  sending.patience = {.silence = 100ms, .stall = 3s};
  connect();
  post(Verb::send, 1);
  turn();
  for (acknowledge(0, Syndrome::rnr_nak(20)); queue.state() != State::error && now < Time(4s);) {
    wait_for_deadline();
    acknowledge(0, Syndrome::rnr_nak(20));
  }
  EXPECT_GT(now, Time(3s));
  EXPECT_EQ(completed(), "1 peer_slow");
}

TEST_F(Requester, ALocalGpuThatNeverServesEndsInGpuStalled) {
  sending.patience = {.silence = 100ms, .stall = 3s};
  connect();
  post({.local = buffers(device, 0, 100)});
  EXPECT_EQ(turn(), "");
  now += 3s;
  turn();
  EXPECT_EQ(completed(), "");
  now += 1ms;
  turn();
  EXPECT_EQ(completed(), "1 gpu_stalled");
}

TEST_F(Requester, AWaitForAStagingBufferHasADeadline) {
  const std::vector<memory::Staging> all = take_staging(jobs);
  post({.local = buffers(device, 0, 100)});
  turn();
  jobs.give_back(all.front());
  jobs.recycle();
  wait_for_deadline();
  EXPECT_EQ(serve(), "write_only 0");
}

TEST_F(Requester, AReadIntoGpuMemoryCompletesOnlyOnceItIsPlaced) {
  post({.verb = Verb::read, .local = buffers(device, 3, 100)});
  turn();
  respond(0, Opcode::read_response_only, 100);
  EXPECT_EQ(completed(), "");
  serve();
  EXPECT_EQ(completed(), "1 ok");
  EXPECT_EQ(device.slice(3, 100), pattern(100));
}

TEST_F(Requester, OnlyMaxReadsAreInFlight) {
  sending.max_reads = 2;
  connect();
  post(Verb::fetch_add, 8);
  post(Verb::read, 8);
  post(Verb::compare_swap, 8);
  EXPECT_EQ(turn(), "fetch_add 0, read 1");
  EXPECT_EQ(answer(0, {.opcode = Opcode::atomic_acknowledge, .operand = 42}), "compare_swap 2");
  EXPECT_EQ(host.word(0), 42U);
}

TEST_F(Requester, AFencedRequestSendsWhatTheReadBeforeItBrought) {
  post({.verb = Verb::read, .local = buffers(device, 0, 100)});
  post({.fence = true, .local = buffers(device, 0, 100)});
  EXPECT_EQ(turn(), "read 0");
  EXPECT_EQ(serve(), "");
  EXPECT_EQ(respond(0, Opcode::read_response_only, 100), "");
  EXPECT_EQ(serve(), "write_only 1");
  EXPECT_EQ(sent.at(0).payload, pattern(100));
}

TEST_F(Requester, AFailedRequestCompletesEvenUnsignalledAndFlushesTheRest) {
  for (int i = 0; i < 3; ++i) post({.signalled = false});
  post_receive();
  turn();
  acknowledge(1, Syndrome::nak(NakCode::remote_access_error));
  EXPECT_EQ(completed(), "2 remote_access_error, 3 flushed, 4 flushed");
  EXPECT_EQ(queue.state(), State::error);
}

TEST_F(Requester, EachFatalNakHasItsStatus) {
  for (const std::uint8_t code : {1, 3, 9}) {
    connect();
    post(Verb::send, 1);
    turn();
    acknowledge(0, Syndrome::nak(NakCode{code}));
  }
  EXPECT_EQ(completed(), "1 remote_invalid_request, 2 remote_operation_error, 3 bad_response");
}

TEST_F(Requester, ABadRequestSendsNothingAndFailsInItsTurn) {
  const Memory read_only = add_memory(false, Access::remote_read);
  const Memory foreign = add_memory(false, Access::all, {9});
  const std::vector<transport::Segment> too_many(kMaxSegments + 1);
  const std::vector<std::pair<transport::SendRequest, Status>> cases{
      {{.local = buffers(host, host.bytes.size() - 1, 2)}, Status::local_access_error},
      {{.local = buffers(foreign, 0, 1)}, Status::local_access_error},
      {{.verb = Verb::read, .local = buffers(read_only, 0, 1)}, Status::local_access_error},
      {{.verb = Verb::fetch_add, .local = buffers(host, 0, 4)}, Status::invalid_argument},
      {{.local = buffers(host, 0, 0x80000001)}, Status::too_large},
      {{.local = {too_many}}, Status::too_large},
      {{.refusal = Status::misaligned}, Status::misaligned}};
  for (const auto& [bad, status] : cases) {
    connect();
    post({.signalled = false});
    post(bad);
    EXPECT_EQ(turn(), "write_only 0");
    EXPECT_EQ(completed(), "");
    acknowledge(0);
    completed();
    EXPECT_EQ(completion.status, status);
  }
}

TEST_F(Requester, AResponseOfTheWrongKindOrSizeTouchesNoMemory) {
  for (const Verb verb : {Verb::read, Verb::write, Verb::fetch_add}) {
    connect();
    post(verb, 8);
    turn();
    respond(0, Opcode::read_response_only, verb == Verb::read ? 12 : 8);
  }
  EXPECT_EQ(completed(), "1 bad_response, 2 bad_response, 3 bad_response");
  EXPECT_TRUE(host.untouched());
}

TEST_F(Requester, ALocalRegionIsCheckedAgainForEveryPacket) {
  post(Verb::read, 8);
  turn();
  regions.remove(host.key);
  respond(0, Opcode::read_response_only, 8);
  EXPECT_TRUE(host.untouched());

  host = add_memory(false);
  connect();
  post(Verb::write, 8);
  turn();
  regions.remove(host.key);
  EXPECT_EQ(wait_for_deadline(), "");
  EXPECT_EQ(completed(), "1 local_access_error, 2 local_access_error");
}

TEST_F(Requester, TheWindowLimitsWhatIsUnacknowledged) {
  sending.window = 3;
  connect();
  post(Verb::send, 5 * kMtu);
  EXPECT_EQ(turn(), "send_first 0, send_middle 1, send_middle 2");
  EXPECT_TRUE(sent.back().headers.ack_request);
  EXPECT_EQ(acknowledge(0), "send_middle 3");
}

TEST_F(Requester, TheWindowShrinksOnLossAndGrowsBack) {
  sending.window = 32;
  connect();
  post(Verb::write, 128 * kMtu);
  turn();
  EXPECT_EQ(sent.size(), 32U);
  acknowledge(0, Syndrome::nak(NakCode::sequence_error));
  EXPECT_EQ(sent.size(), 16U);
  acknowledge(15);
  EXPECT_EQ(sent.size(), 17U);
  EXPECT_THAT(wait_for_deadline(), StartsWith("write_middle 16"));
  EXPECT_EQ(sent.size(), 8U);
}

TEST_F(Requester, ALongReadGoesInPartsThatFitTheWindow) {
  sending.window = 8;
  connect();
  post(Verb::read, 100 * kMtu);
  EXPECT_EQ(turn(), "read 0, read 2, read 4, read 6");
  EXPECT_EQ(sent.back().headers.length, 2 * kMtu);
}

TEST_F(Requester, AShortReadGoesInPairsWhereThePeerTakesManyRequests) {
  sending.max_reads = transport::kMaxReads;
  connect();
  post(Verb::read, 5 * kMtu);
  post(Verb::read, 9 * kMtu);
  EXPECT_EQ(turn(), "read 0, read 2, read 4, read 5");
  EXPECT_EQ(sent.back().headers.length, 9 * kMtu);
}

TEST_F(Requester, OnlyTheLastOfABurstAsksForAnAcknowledgement) {
  for (int i = 0; i < 10; ++i) post(Verb::write, 1);
  turn();
  EXPECT_EQ(std::ranges::count_if(sent, [](const Sent& one) { return one.headers.ack_request; }),
            1);
  EXPECT_TRUE(sent.back().headers.ack_request);
}

}  // namespace
}  // namespace wv::test
