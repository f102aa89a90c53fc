// The two services that never answer: datagrams, and the unreliable connection.
#include "transport/rig.hpp"

namespace wv::test {
namespace {

using transport::Event;
using transport::Service;
using transport::State;

constexpr std::uint32_t kQueueKey = 0x1234;

class Datagrams : public Rig {
 protected:
  explicit Datagrams(std::uint32_t number = kNumber, bool shares = false)
      : Rig(Service::datagram, shares, number) {
    protection.queue_key = kQueueKey;
    connect();
    std::ranges::copy(pattern(routing.size(), 100), routing.begin());
  }

  void post_to(std::uint64_t destination, std::uint32_t number, std::uint32_t key,
               std::uint32_t size = 8) {
    post({.verb = Verb::send,
          .local = buffers(host, 0, size),
          .remote_address = destination,
          .remote_key = key,
          .remote_queue = number});
  }

  /// Returns what completed. Nothing is ever sent in answer.
  std::string arrive(std::size_t size, wire::Headers headers = {.key = kQueueKey}) {
    headers.opcode =
        headers.immediate == 0 ? Opcode::datagram_send_only : Opcode::datagram_send_only_immediate;
    queue.receive_datagram({headers, pattern(size)}, routing);
    EXPECT_EQ(turn(), "");
    return completed();
  }

  wire::RoutingHeader routing{};
};

TEST_F(Datagrams, EachGoesWhereItsRequestSaysAndCompletesOnceSent) {
  host.fill();
  post_to(1000, 5, 0x11);
  post_to(2000, wire::kMulticastQueue, 0x22, kMtu);
  ASSERT_EQ(turn(), "ud_send_only 0, ud_send_only 1");
  EXPECT_EQ(sent[0].destination, 1000U);
  EXPECT_EQ(sent[0].headers.destination_queue, 5U);
  EXPECT_EQ(sent[0].headers.key, 0x11U);
  EXPECT_EQ(sent[0].headers.source_queue, kNumber);
  EXPECT_EQ(sent[1].destination, 2000U);
  EXPECT_EQ(sent[1].headers.destination_queue, 0xffffffU);
  EXPECT_EQ(sent[1].payload, pattern(kMtu));
  EXPECT_FALSE(sent[1].headers.ack_request);
  EXPECT_EQ(completed(), "1 ok, 2 ok");
  EXPECT_TRUE(queue.idle());
  EXPECT_EQ(queue.deadline(), kNever);
}

TEST_F(Datagrams, AControlledKeyIsReplacedByTheQueuePairsOwn) {
  post_to(0, 5, wire::kManagementQueueKey);
  turn();
  EXPECT_EQ(sent.at(0).headers.key, kQueueKey);
}

TEST_F(Datagrams, OneCanCarryAnImmediateAndBeSolicited) {
  post({.verb = Verb::send, .has_immediate = true, .solicited = true, .immediate = 7});
  ASSERT_EQ(turn(), "ud_send_only_immediate 0");
  EXPECT_TRUE(sent[0].headers.solicited);
  EXPECT_EQ(sent[0].headers.immediate, 7U);
}

TEST_F(Datagrams, OneLongerThanTheMtuCompletesWithoutBeingSent) {
  for (const std::uint32_t size : {8U, kMtu + 1, 8U}) post_to(0, 5, 1, size);
  EXPECT_EQ(turn(), "ud_send_only 0, ud_send_only 1");
  EXPECT_EQ(completed(), "1 ok, 2 ok, 3 ok");
}

TEST_F(Datagrams, AReceiveGetsTheRoutingHeaderAndThenThePayload) {
  post_receive(buffers(host, 0, 50));
  EXPECT_EQ(arrive(10, {.solicited = true, .key = kQueueKey, .immediate = 7, .source_queue = 3}),
            "1 ok");
  EXPECT_EQ(host.slice(0, 40), pattern(40, 100));
  EXPECT_EQ(host.slice(40, 10), pattern(10));
  EXPECT_EQ(completion.size, 50U);
  EXPECT_EQ(completion.source_queue, 3U);
  EXPECT_EQ(completion.immediate, 7U);
  EXPECT_TRUE(completion.is_receive && completion.has_immediate && completion.solicited);
}

TEST_F(Datagrams, TheyLeaveAndReachGpuMemoryThroughJobs) {
  post_receive(buffers(device, 0, 240));
  EXPECT_EQ(arrive(200), "");
  serve();
  EXPECT_EQ(completed(), "1 ok");
  EXPECT_EQ(device.slice(0, 40), pattern(40, 100));
  post({.verb = Verb::send, .local = buffers(device, 40, 200)});
  EXPECT_EQ(turn(), "");
  ASSERT_EQ(serve(), "ud_send_only 0");
  EXPECT_EQ(sent[0].payload, pattern(200));
  EXPECT_EQ(completed(), "2 ok");
}

TEST_F(Datagrams, AWrongKeyOrNoRoomDropsOneAndKeepsTheReceive) {
  EXPECT_EQ(arrive(1), "");
  post_receive(buffers(host, 0, 50));
  EXPECT_EQ(arrive(10, {.key = kQueueKey + 1}), "");
  EXPECT_EQ(queue.counters().access_errors, 1U);
  EXPECT_EQ(arrive(11), "");
  EXPECT_TRUE(host.untouched());
  queue.adjust({.queue_key = 99});
  EXPECT_EQ(arrive(10), "");
  EXPECT_EQ(arrive(10, {.key = 99}), "1 ok");
  EXPECT_EQ(raised(), Events{});
}

TEST_F(Datagrams, AReceiveWithABadKeyFailsTheQueuePair) {
  const Memory read_only = add_memory(false, Access::none);
  post_receive(buffers(read_only, 0, 50));
  post_receive(buffers(host, 0, 50));
  EXPECT_EQ(arrive(1), "1 local_access_error, 2 flushed");
  EXPECT_EQ(queue.state(), State::error);
  EXPECT_TRUE(read_only.untouched());
}

TEST_F(Datagrams, AFailedSendStopsOnlyTheSendQueueUntilItIsResumed) {
  post_to(0, 5, 1);
  post(Verb::write, 8);
  post_to(0, 5, 1);
  EXPECT_EQ(turn(), "ud_send_only 0");
  post_to(0, 5, 1);
  EXPECT_EQ(completed(), "1 ok, 2 invalid_argument, 3 flushed, 4 flushed");
  EXPECT_EQ(queue.state(), State::send_error);
  post_receive(buffers(host, 0, 50));
  EXPECT_EQ(arrive(1), "5 ok");
  queue.resume();
  post_to(0, 5, 1);
  EXPECT_EQ(turn(), "ud_send_only 1");
  EXPECT_EQ(completed(), "6 ok");
}

TEST_F(Datagrams, PacketsOfAnotherServiceAreIgnored) {
  post_receive(buffers(host, 0, 50));
  for (const Opcode opcode : {Opcode::send_only, Opcode{0x24}, Opcode{0x66}}) {
    EXPECT_EQ(answer(0, {.opcode = opcode, .key = kQueueKey}, pattern(4)), "");
    queue.receive_datagram({{.opcode = opcode, .key = kQueueKey}, {}}, routing);
  }
  EXPECT_EQ(completed(), "");
}

struct ManagementQueue : Datagrams {
  ManagementQueue() : Datagrams(wire::kManagementQueue) {}
};

TEST_F(ManagementQueue, ItUsesOnlyTheWellKnownKey) {
  post_to(0, 1, 5);
  turn();
  EXPECT_EQ(sent.at(0).headers.key, 0x80010000U);
  EXPECT_EQ(completed(), "1 ok");
  post_receive(buffers(host, 0, 50));
  EXPECT_EQ(arrive(1), "");
  EXPECT_EQ(arrive(1, {.key = 0x80010000}), "2 ok");
}

struct SharingDatagrams : Datagrams {
  SharingDatagrams() : Datagrams(kNumber, true) {}
};

TEST_F(SharingDatagrams, AReceiveThatIsTooSmallFailsAlone) {
  post_shared(40);
  post_shared(41);
  EXPECT_EQ(arrive(1), "1 receive_too_small");
  EXPECT_EQ(arrive(1), "2 ok");
}

TEST_F(SharingDatagrams, OnePacketCanBeGivenToSeveralQueuePairs) {
  transport::QueuePair other({}, regions, jobs, completions, completions,
                             {.service = Service::datagram, .number = kNumber + 1});
  other.initialize(protection);
  other.ready_to_receive({});
  ASSERT_EQ(other.post_receive({10, buffers(host, 0, 50)}), Status::ok);
  post_shared(50);
  const Bytes payload = pattern(10);
  const wire::Packet packet{{.opcode = Opcode::datagram_send_only,
                             .destination_queue = wire::kMulticastQueue,
                             .key = kQueueKey},
                            payload};
  for (transport::QueuePair* member : {&queue, &other}) member->receive_datagram(packet, routing);
  EXPECT_EQ(completed(), "1 ok, 10 ok");
  EXPECT_EQ(host.slice(40, 10), payload);
  EXPECT_EQ(pool.slice(40, 10), payload);
}

class Unreliable : public Rig {
 protected:
  explicit Unreliable(bool shares = false) : Rig(Service::unreliable, shares) { connect(); }

  /// Returns what completed. Nothing is ever sent in answer.
  std::string arrive(std::uint32_t index, wire::Headers headers, std::size_t size = kMtu) {
    headers.opcode = wire::in_service(headers.opcode, Service::unreliable);
    headers.ack_request = true;
    EXPECT_EQ(answer(index, headers, pattern(size)), "");
    return completed();
  }
};

TEST_F(Unreliable, SendsAndWritesCompleteOnceSentAndAreNeverRepeated) {
  post(Verb::send, 2 * kMtu + 1);
  post({.has_immediate = true, .local = buffers(host, 0, kMtu + 1)});
  EXPECT_EQ(turn(),
            "uc_send_first 0, uc_send_middle 1, uc_send_last 2, uc_write_first 3, "
            "uc_write_last_immediate 4");
  for (const Sent& packet : sent) EXPECT_FALSE(packet.headers.ack_request);
  EXPECT_EQ(completed(), "1 ok, 2 ok");
  EXPECT_EQ(queue.deadline(), kNever);
}

TEST_F(Unreliable, AMessageLongerThanTheWindowNeedsNoAnswer) {
  sending.window = 4;
  connect();
  post(Verb::write, 128 * kMtu);
  turn();
  EXPECT_EQ(sent.size(), 128U);
  EXPECT_EQ(completed(), "1 ok");
}

TEST_F(Unreliable, WhatNeedsAnAnswerFails) {
  for (const transport::SendRequest& bad :
       std::initializer_list<transport::SendRequest>{{.verb = Verb::read},
                                                     {.verb = Verb::fetch_add},
                                                     {.verb = Verb::atomic_write},
                                                     {.verb = Verb::send, .invalidates = true}}) {
    post(bad);
    EXPECT_EQ(turn(), "");
    completed();
    EXPECT_EQ(completion.status, Status::invalid_argument);
    queue.resume();
  }
}

TEST_F(Unreliable, AWriteWithAnImmediateLandsAndCompletesAReceive) {
  post_receive();
  EXPECT_EQ(arrive(0, request(Opcode::write_first, host, 0, kMtu + 4)), "");
  EXPECT_EQ(arrive(1, {.opcode = Opcode::write_last_immediate, .immediate = 7}, 4), "1 ok");
  EXPECT_TRUE(completion.was_write && completion.immediate == 7 && completion.size == kMtu + 4);
  EXPECT_EQ(host.slice(kMtu, 4), pattern(4));
}

TEST_F(Unreliable, ALostPacketDropsItsMessageAndTheNextTakesItsReceive) {
  post_receive(buffers(host, 0, 4 * kMtu));
  post_receive(buffers(host, 0, 4 * kMtu));
  EXPECT_EQ(arrive(0, {.opcode = Opcode::send_first}), "");
  EXPECT_EQ(arrive(2, {.opcode = Opcode::send_middle}), "");
  EXPECT_EQ(arrive(3, {.opcode = Opcode::send_last}), "");
  EXPECT_EQ(arrive(4, {.opcode = Opcode::send_first}), "");
  EXPECT_EQ(arrive(6, {.opcode = Opcode::send_only}, 5), "1 ok");
  EXPECT_EQ(completion.size, 5U);
  EXPECT_EQ(arrive(8, {.opcode = Opcode::send_last}), "");
  EXPECT_EQ(queue.counters().out_of_sequence_requests, 3U);
}

TEST_F(Unreliable, ThePeersFaultsDropTheMessageAndNothingElse) {
  const Memory forbidden = add_memory(false, Access::local_write);
  EXPECT_EQ(arrive(0, {.opcode = Opcode::send_only}, 4), "");
  post_receive(buffers(host, 0, 4));
  EXPECT_EQ(arrive(1, {.opcode = Opcode::send_first}, 4), "");
  EXPECT_EQ(arrive(2, request(Opcode::write_only_immediate, forbidden, 0, 4), 4), "");
  EXPECT_EQ(arrive(3, request(Opcode::read_request, host, 0, 4), 0), "");
  EXPECT_TRUE(host.untouched() && forbidden.untouched());
  EXPECT_EQ(arrive(4, {.opcode = Opcode::send_only}, 4), "1 ok");
  EXPECT_EQ(raised(), Events{});
}

TEST_F(Unreliable, AReceiveThatIsTooSmallFailsTheQueuePair) {
  post_receive(buffers(host, 0, 4));
  EXPECT_EQ(arrive(0, {.opcode = Opcode::send_only}, 5), "1 receive_too_small");
  EXPECT_EQ(queue.state(), State::error);
  EXPECT_EQ(arrive(1, {.opcode = Opcode::send_only}, 4), "");
}

TEST_F(Unreliable, TheFirstPacketEstablishesIt) {
  queue.reset();
  queue.initialize(protection);
  queue.ready_to_receive(receiving);
  arrive(0, request(Opcode::write_only, host, 0, 4), 4);
  EXPECT_EQ(raised(), Events{Event::established});
}

struct SharingUnreliable : Unreliable {
  SharingUnreliable() : Unreliable(true) {}
};

TEST_F(SharingUnreliable, ADroppedMessageLosesNoSharedReceive) {
  post_shared(2 * kMtu);
  post_shared(2 * kMtu);
  EXPECT_EQ(arrive(0, {.opcode = Opcode::send_first}), "");
  EXPECT_EQ(arrive(2, {.opcode = Opcode::send_only}), "1 ok");
  EXPECT_EQ(shared.size(), 1U);
}

}  // namespace
}  // namespace wv::test
