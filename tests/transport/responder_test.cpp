// What a queue pair does with its peer's requests, good and bad.
#include "transport/rig.hpp"

namespace wv::test {
namespace {

using transport::State;

class Responder : public Connected {
 protected:
  void expect_refused_untouched() {
    EXPECT_EQ(queue.state(), State::error);
    EXPECT_EQ(jobs.last_posted(), 0U);
    EXPECT_TRUE(host.untouched());
  }
};

TEST_F(Responder, SequenceNumbersCompareModuloTwoToThe24) {
  for (std::uint32_t i = 0; i < 3; ++i) write(i, host, 0, 0);
  EXPECT_EQ(write(3 + (1U << 23), host, 0, 1), "ack 2") << "half the space back is a duplicate";
  EXPECT_EQ(write(2 + (1U << 23), host, 0, 1), "sequence_nak 3");
  EXPECT_TRUE(host.untouched());
}

TEST_F(Responder, AGapDrawsOneNakUntilItIsRepaired) {
  EXPECT_EQ(write(1, host, 0, 1), "sequence_nak 0");
  EXPECT_EQ(write(2, host, 0, 1), "");
  EXPECT_TRUE(host.untouched());
  EXPECT_EQ(write(0, host, 0, 1), "ack 0");
  EXPECT_EQ(write(2, host, 0, 1), "sequence_nak 1");
  EXPECT_EQ(queue.counters().out_of_sequence_requests, 3U);
  EXPECT_EQ(queue.counters().sequence_naks_sent, 2U);
}

TEST_F(Responder, ADuplicateSendOrWriteIsAcknowledgedAndNotExecuted) {
  post_receive(buffers(host, 64, 8));
  post_receive(buffers(host, 72, 8));
  write(0, host, 0, 4);
  answer(1, request(Opcode::send_only, host), pattern(4));
  std::ranges::fill(host.bytes, std::byte{});
  EXPECT_EQ(write(0, host, 0, 4), "ack 1");
  EXPECT_EQ(answer(1, request(Opcode::send_only, host), pattern(4)), "ack 1");
  EXPECT_TRUE(host.untouched());
  EXPECT_EQ(completed(), "1 ok");
  EXPECT_EQ(queue.counters().duplicate_requests, 2U);
}

TEST_F(Responder, ADuplicateAtomicReplaysItsSavedResult) {
  for (const Memory* memory : {&host, &device}) {
    connect();
    for (std::uint32_t i = 0; i < 3; ++i) answer(i, request(Opcode::fetch_add, *memory));
    serve();
    EXPECT_EQ(answer(1, request(Opcode::fetch_add, *memory)), "atomic_ack 1");
    EXPECT_EQ(sent.at(0).headers.operand, 5U);
    serve();
    EXPECT_EQ(memory->word(0), 15U);
  }
}

TEST_F(Responder, ADuplicateReadIsExecutedAgainForAnyRemainingPart) {
  answer(0, request(Opcode::read_request, host, 0, 4 * kMtu));
  host.fill();
  EXPECT_EQ(answer(1, request(Opcode::read_request, host, kMtu, 3 * kMtu)),
            "response_first 1, response_middle 2, response_last 3");
  EXPECT_EQ(sent.at(0).payload, pattern(kMtu, kMtu));
  EXPECT_EQ(answer(2, request(Opcode::read_request, host, 512, kMtu)), "response_only 2");
}

TEST_F(Responder, ADuplicateReadCannotReachPastTheOriginal) {
  answer(0, request(Opcode::read_request, host, 0, 8));
  EXPECT_EQ(answer(0, request(Opcode::read_request, host, 0, 9)), "");
  EXPECT_EQ(answer(0, request(Opcode::read_request, host, 8, 8)), "");
  EXPECT_EQ(answer(0, request(Opcode::fetch_add, host)), "");
  EXPECT_TRUE(host.untouched());
}

TEST_F(Responder, ALateDuplicateReadOfARemovedRegionLeavesTheQueuePairAlive) {
  const Memory brief = add_memory(false);
  answer(0, request(Opcode::read_request, brief, 0, 8));
  regions.remove(brief.key);
  EXPECT_EQ(answer(0, request(Opcode::read_request, brief, 0, 8)), "access_nak 0");
  EXPECT_EQ(write(1, host, 0, 1), "ack 1");
}

TEST_F(Responder, AReadUsesOneSequenceNumberForEachResponse) {
  EXPECT_EQ(answer(0, request(Opcode::read_request, host, 0, 2 * kMtu + 1)),
            "response_first 0, response_middle 1, response_last 2");
  EXPECT_EQ(sent.back().payload.size(), 1U);
  EXPECT_EQ(write(3, host, 0, 1), "ack 3");
  EXPECT_EQ(sent.back().headers.message_number, 2U);
}

TEST_F(Responder, AReadResponseIsHandedOverToBeCopiedBeforeItsIcrc) {
  answer(0, request(Opcode::read_request, host, 0, 2 * kMtu));
  ASSERT_EQ(sent.size(), 2U);
  for (const Sent& packet : sent) EXPECT_EQ(packet.kind, Payload::fleeting);
}

TEST_F(Responder, AWriteWithImmediateConsumesAReceiveOrDrawsAnRnrNak) {
  wire::Headers last = request(Opcode::write_last_immediate, host);
  last.immediate = 99;
  answer(0, request(Opcode::write_first, host, 0, kMtu + 4), pattern(kMtu));
  EXPECT_EQ(answer(1, last, pattern(4, kMtu)), "rnr_nak 1");
  EXPECT_EQ(sent.at(0).headers.syndrome, Syndrome::rnr_nak(receiving.rnr_timer));
  EXPECT_EQ(write(2, host, 0, 1), "") << "what follows an RNR NAK is no new gap";
  post_receive();
  EXPECT_EQ(answer(1, last, pattern(4, kMtu)), "ack 1");
  EXPECT_EQ(completed(), "1 ok");
  EXPECT_TRUE(completion.was_write && completion.has_immediate);
  EXPECT_EQ(completion.immediate, 99U);
  EXPECT_EQ(completion.size, kMtu + 4);
  EXPECT_EQ(host.slice(0, kMtu + 4), pattern(kMtu + 4));
}

TEST_F(Responder, RnrNaksInARowAskForLongerWaits) {
  receiving.rnr_timer = 5;
  receiving.longest_rnr_timer = 7;
  connect();
  for (const std::uint8_t timer : {5, 6, 7, 7}) {
    answer(0, request(Opcode::send_only, host));
    EXPECT_EQ(sent.at(0).headers.syndrome, Syndrome::rnr_nak(timer));
  }
}

TEST_F(Responder, ZeroLengthReadsAndWritesSkipTheKeyCheck) {
  const Memory nowhere;
  EXPECT_EQ(write(0, nowhere, 0, 0), "ack 0");
  EXPECT_EQ(answer(1, request(Opcode::read_request, nowhere)), "response_only 1");
  EXPECT_EQ(queue.counters().access_errors, 0U);
}

struct Malformed {
  const char* what;
  Opcode opcode;
  std::uint32_t length;
  std::uint32_t payload;
};

TEST_F(Responder, AMessageMustBeginWithTheRightOpcodeAndLength) {
  std::uint64_t count = 0;
  for (const Malformed& bad : std::initializer_list<Malformed>{
           {"a short first packet", Opcode::send_first, 0, kMtu - 4},
           {"a padded first packet", Opcode::write_first, 1000, kMtu - 1},
           {"a long first packet", Opcode::write_first, 1000, kMtu + 4},
           {"a first packet that is all", Opcode::write_first, kMtu, kMtu},
           {"an only packet over the MTU", Opcode::send_only, 0, kMtu + 4},
           {"more than the length", Opcode::write_only, 4, 8},
           {"less than the length", Opcode::write_only, 8, 4},
           {"no first before a middle", Opcode::send_middle, 0, kMtu},
           {"no first before a last", Opcode::write_last, 4, 4},
           {"a length over 2 GiB", Opcode::read_request, 0x80000001, 0},
           {"an unsupported opcode", Opcode{0x1c}, 0, 4}}) {
    SCOPED_TRACE(bad.what);
    connect();
    post_receive(buffers(host, 0, 1000));
    EXPECT_EQ(answer(0, request(bad.opcode, host, 0, bad.length), pattern(bad.payload)),
              "invalid_nak 0");
    expect_refused_untouched();
    EXPECT_EQ(queue.counters().invalid_requests, ++count);
  }
}

TEST_F(Responder, AMessageMustContinueWithTheRightOpcodeAndLength) {
  for (const Malformed& bad : std::initializer_list<Malformed>{
           {"a short middle packet", Opcode::write_middle, 0, kMtu - 4},
           {"a padded middle packet", Opcode::write_middle, 0, kMtu - 1},
           {"a last packet too soon", Opcode::write_last, 0, kMtu},
           {"an empty last packet", Opcode::write_last, 0, 0},
           {"a packet of a send", Opcode::send_middle, 0, kMtu},
           {"a new write", Opcode::write_only, 4, 4},
           {"a read", Opcode::read_request, 4, 0}}) {
    SCOPED_TRACE(bad.what);
    connect();
    answer(0, request(Opcode::write_first, host, 0, 3 * kMtu), Bytes(kMtu));
    EXPECT_EQ(answer(1, request(bad.opcode, host, 0, bad.length), pattern(bad.payload)),
              "invalid_nak 1");
    expect_refused_untouched();
  }
}

TEST_F(Responder, AWrongKeyDomainRightOrRangeTouchesNothingAndIsCounted) {
  std::uint64_t count = 0;
  for (const bool on_gpu : {false, true}) {
    for (const auto& [opcode, others] :
         {std::pair(Opcode::write_only, Access::remote_read | Access::remote_atomic),
          std::pair(Opcode::read_request, Access::remote_write | Access::remote_atomic),
          std::pair(Opcode::fetch_add, Access::remote_write | Access::remote_read),
          std::pair(Opcode::compare_swap, Access::remote_write | Access::remote_read)}) {
      const auto refuses = [&](const Memory& memory, const wire::Headers& headers) {
        SCOPED_TRACE(count);
        connect();
        EXPECT_EQ(answer(0, headers, pattern(headers.opcode == Opcode::write_only ? 16 : 0)),
                  "access_nak 0");
        expect_refused_untouched();
        EXPECT_TRUE(memory.untouched());
        EXPECT_EQ(queue.counters().access_errors, ++count);
      };
      const Memory good = add_memory(on_gpu);
      const Memory limited = add_memory(on_gpu, others | Access::local_write);
      const Memory foreign = add_memory(on_gpu, Access::all, {9});
      wire::Headers unknown_key = request(opcode, good, 0, 16);
      unknown_key.key = 0;
      refuses(good, unknown_key);
      refuses(limited, request(opcode, limited, 0, 16));
      refuses(foreign, request(opcode, foreign, 0, 16));
      refuses(good, request(opcode, good, good.bytes.size(), 16));
      refuses(good, request(opcode, good, std::size_t{0} - 8, 16));
      refuses(good, request(opcode, good, 0 - good.at(8), 16));  // Wraps round the address space.
      protection.access = others;
      connect();
      EXPECT_EQ(
          answer(0, request(opcode, good, 0, 16), pattern(opcode == Opcode::write_only ? 16 : 0)),
          "invalid_nak 0");
      serve();
      EXPECT_TRUE(good.untouched());
      protection.access = Access::all;
    }
  }
}

TEST_F(Responder, AQueuePairReachesOnlyItsOwnDomain) {
  const Memory own = add_memory(false, Access::all, {9});
  protection.domain = {9};
  connect();
  EXPECT_EQ(write(0, own, 0, 4), "ack 0");
  EXPECT_EQ(write(1, host, 0, 4), "access_nak 1");
}

TEST_F(Responder, ALongWriteThatOverrunsIsRefusedBeforeAnyOfItLands) {
  const wire::Headers first = request(Opcode::write_first, host, host.bytes.size() - kMtu, 257);
  EXPECT_EQ(answer(0, first, pattern(kMtu)), "access_nak 0");
  expect_refused_untouched();
}

TEST_F(Responder, ARegionRemovedInMidMessageTakesNoMorePackets) {
  answer(0, request(Opcode::write_first, host, 0, 2 * kMtu), Bytes(kMtu));
  regions.remove(host.key);
  EXPECT_EQ(answer(1, request(Opcode::write_last, host), pattern(kMtu)), "access_nak 1");
  expect_refused_untouched();
}

TEST_F(Responder, AReceiveWhoseRegionHasGoneFailsAtBothEnds) {
  post_receive(buffers(host, 0, 8));
  regions.remove(host.key);
  EXPECT_EQ(answer(0, request(Opcode::send_only, host), pattern(8)), "operation_nak 0");
  EXPECT_EQ(completed(), "1 local_access_error");
  expect_refused_untouched();
}

TEST_F(Responder, ARefusalIsRepeatedAndNothingAfterItRuns) {
  deliver(0, request(Opcode::write_only, Memory(), 0, 4), pattern(4));
  EXPECT_EQ(write(0, host, 0, 4), "access_nak 0");
  EXPECT_EQ(write(1, host, 0, 4), "access_nak 0");
  EXPECT_EQ(queue.failure(), Status::refused_request);
  expect_refused_untouched();
}

TEST_F(Responder, AMisalignedAtomicIsRefused) {
  EXPECT_EQ(answer(0, request(Opcode::fetch_add, host, 4)), "invalid_nak 0");
  expect_refused_untouched();
}

TEST_F(Responder, CompareSwapSwapsEightBytesOnlyOnAMatch) {
  wire::Headers swap = request(Opcode::compare_swap, host, 8);
  swap.operand = ~std::uint64_t{0};
  answer(0, swap);
  swap.operand = 1;
  answer(1, swap);
  EXPECT_EQ(sent.at(0).headers.operand, ~std::uint64_t{0});
  EXPECT_EQ(host.word(8), ~std::uint64_t{0});
  EXPECT_EQ(host.word(0) | host.word(16), 0U);
}

TEST_F(Responder, MoreThanMaxReadsUnansweredIsRefused) {
  receiving.max_reads = 2;
  connect();
  for (std::uint32_t i = 0; i < 3; ++i) deliver(i, request(Opcode::fetch_add, host));
  EXPECT_EQ(turn(), "atomic_ack 0, atomic_ack 1, invalid_nak 2");
  EXPECT_EQ(host.word(0), 10U);
}

TEST_F(Responder, ASendTooLargeForItsReceiveFailsAtBothEnds) {
  post_receive(buffers(host, 0, 7));
  post_receive(buffers(host, 8, 8));
  EXPECT_EQ(answer(0, request(Opcode::send_only, host), pattern(8)), "invalid_nak 0");
  EXPECT_EQ(completed(), "1 receive_too_small, 2 flushed");
  expect_refused_untouched();
}

TEST_F(Responder, PacketsOfOtherServicesAreIgnored) {
  post_receive(buffers(host, 0, 8));
  EXPECT_EQ(answer(0, request(Opcode::datagram_send_only, host), pattern(8)), "");
  EXPECT_EQ(answer(0, request(Opcode{0x2a}, host, 0, 8), pattern(8)), "");
  EXPECT_EQ(write(0, host, 0, 0), "ack 0");
  EXPECT_TRUE(host.untouched());
}

}  // namespace
}  // namespace wv::test
