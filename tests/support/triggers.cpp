// Counters and deferred work.
#include <gmock/gmock.h>

#include <array>
#include <chrono>
#include <ctime>
#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "support/conformance.hpp"
#include "warpverbs/device_counter.hpp"
#include "warpverbs/warpverbs.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;
using detail::Word;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::size_t kChunk = 5000;
constexpr std::size_t kChunks = 24;

void defer(Queue& queue, const Operation& operation, const Trigger& trigger) {
  EXPECT_EQ(queue.deferred().post(operation, trigger), Status::ok);
}

void defer_receive(Queue& queue, Span to, const Trigger& trigger, Received* result = nullptr) {
  EXPECT_EQ(queue.deferred().receive(to, trigger, result), Status::ok);
}

/// Unlike a wait, this does none of a NIC's work and wakes none of its threads.
bool sleep_until(const std::function<bool()>& done) {
  const auto end = std::chrono::steady_clock::now() + patience();
  while (!done() && std::chrono::steady_clock::now() < end) std::this_thread::sleep_for(2ms);
  return done();
}

/// A rank of a ring. It hears on one lane and speaks on the other.
struct Node : Side {
  Node(Gpu& gpu, const Layout& layout, Word source_seed)
      : Side(gpu, layout, source_seed), out(nic.create_queue(layout.options)) {}

  Span chunk(std::size_t index) const { return target.span(index * kChunk, kChunk); }

  Queue out;
  Counter go = nic.create_counter();
  Counter arrived = nic.create_counter();
  Counter sent = nic.create_counter();
};

std::deque<Node> make_ring(Gpu& gpu, Layout layout, std::size_t size) {
  layout.settings.lanes = 2;
  layout.settings.spin = 20us;  // So that lanes sleep, and have to wake each other.
  std::deque<Node> ring;
  while (ring.size() != size) ring.emplace_back(gpu, layout, 100 + ring.size());
  for (std::size_t i = 0; i < size; ++i) {
    Node& next = ring[(i + 1) % size];
    ring[i].out.connect(next.queue.address());
    next.queue.connect(ring[i].out.address());
    EXPECT_NE(next.queue.info().lane, next.out.info().lane);
  }
  return ring;
}

/// The first sends each chunk when the one before has come round; the others forward them.
void relay_by_sends(std::deque<Node>& ring) {
  for (Node& node : ring) {
    for (std::size_t i = 0; i < kChunks; ++i) {
      defer_receive(node.queue, node.chunk(i), {.completion = &node.arrived});
      if (&node != &ring.front()) {
        defer(node.out, op::send(node.chunk(i)), {&node.arrived, i + 1, &node.sent});
      } else {
        defer(node.out, op::send(node.source.span(i * kChunk, kChunk)),
              i == 0 ? Trigger{&node.go, 1, &node.sent} : Trigger{&node.arrived, i, &node.sent});
      }
    }
  }
}

void expect_all_go_round(std::deque<Node>& ring) {
  std::this_thread::sleep_for(10ms);
  for (const Node& node : ring) EXPECT_EQ(node.arrived.value(), 0U);
  ring.front().go.add();
  ASSERT_TRUE(sleep_until([&] { return ring.front().arrived.value() == kChunks; }));
  for (Node& node : ring) {
    EXPECT_EQ(node.sent.wait(kChunks), Status::ok);
    node.expect(0, kChunks * kChunk, ring.front().seed, 0, "the relayed chunks");
    EXPECT_TRUE(no(node.differences()));
  }
}

TEST_P(Triggers, MessagesGoRoundARingWhileTheApplicationSleeps) {
  std::deque<Node> ring = make_ring(gpu(), layout(), 3);
  relay_by_sends(ring);
  expect_all_go_round(ring);
}

TEST_P(Triggers, WritesWithSignalsGoRoundARingWhileTheApplicationSleeps) {
  std::deque<Node> ring = make_ring(gpu(), layout(), 3);
  for (std::size_t rank = 0; rank < ring.size(); ++rank) {
    Node& node = ring[rank];
    Node& next = ring[(rank + 1) % ring.size()];
    for (std::size_t i = 0; i < kChunks; ++i) {
      const RemoteSignal signal = next.arrived.remote();
      const Operation write =
          op::write(next.target.remote().subspan(i * kChunk),
                    rank == 0 ? node.source.span(i * kChunk, kChunk) : node.chunk(i),
                    rank == 1 ? then_set(signal, i + 1) : then_add(signal, 1));
      const Trigger forward{&node.arrived, rank == 0 ? i : i + 1, &node.sent};
      defer(node.out, write, rank + i == 0 ? Trigger{&node.go, 1, &node.sent} : forward);
    }
  }
  expect_all_go_round(ring);
}

TEST_P(Triggers, AFailureTravelsDownAChainAndNothingBadIsForwarded) {
  Layout impatient = layout();
  impatient.options.peer_timeout = 1s;
  std::deque<Node> ring = make_ring(gpu(), impatient, 3);
  std::array<Received, 2> results;
  Node& relay = ring[1];
  for (std::size_t i = 0; i < 2; ++i) {
    defer_receive(relay.queue, relay.chunk(i), {.completion = &relay.arrived}, &results.at(i));
    defer(relay.out, op::send(relay.chunk(i)), {&relay.arrived, i + 1, &relay.sent});
    defer_receive(ring[2].queue, ring[2].chunk(i), {.completion = &ring[2].arrived});
  }
  ring[0].out.send(ring[0].source.span(0, kChunk));
  ring[0].out.send(ring[0].source.span(0, kChunk + 1));

  EXPECT_TRUE(sleep_until([&] { return ring[2].arrived.status() != Status::ok; }));
  EXPECT_EQ(relay.arrived.wait(2), Status::receive_too_small);
  EXPECT_EQ(relay.sent.wait(2), Status::counter_failed);
  EXPECT_EQ(relay.out.status(), Status::counter_failed);
  EXPECT_EQ(results[0].size, kChunk);
  EXPECT_EQ(results[1].status, Status::receive_too_small);
  relay.arrived.add(5);
  for (const Counter* counter : {&relay.arrived, &relay.sent, &ring[2].arrived}) {
    EXPECT_EQ(counter->value(), 1U);
    EXPECT_EQ(counter->wait(1), Status::ok);
  }
  ring[2].expect(0, kChunk, ring[0].seed, 0, "the good message");
  EXPECT_TRUE(no(ring[2].differences()));
}

TEST_P(Triggers, WorkStartsByThresholdThenByPostingAndNeverEarly) {
  Pair pair(gpu(), layout());
  Counter go = pair.a.nic.create_counter();
  Counter done = pair.a.nic.create_counter();
  const std::array<Word, 7> thresholds{5, 2, 9, 2, 0, 5, 1};
  std::vector<ReceiveTicket> tickets;
  for (std::uint32_t i = 0; i < thresholds.size(); ++i) {
    tickets.push_back(pair.b.queue.receive(Span()));
    defer(pair.a.queue, op::send({}, with_immediate(i)), {&go, thresholds.at(i), &done});
  }
  go.add(8);
  EXPECT_EQ(done.wait(6), Status::ok);
  EXPECT_EQ(done.wait(7, 20ms), Status::timeout);
  go.add();
  std::vector<std::uint32_t> order;
  order.reserve(tickets.size());
  for (const ReceiveTicket ticket : tickets) order.push_back(pair.b.queue.wait(ticket).immediate);
  EXPECT_THAT(order, testing::ElementsAre(4, 6, 1, 3, 0, 5, 2));
}

TEST_P(Triggers, EveryOperationAndAReceiveCanWait) {
  Pair pair(gpu(), layout());
  auto& [a, b] = pair;
  Counter go = a.nic.create_counter();
  Counter done = a.nic.create_counter();
  Word bytes = 7;
  Received received;
  defer(a.queue, op::write_inline(a.peer.target, &bytes, 8), {&go, 1, &done});
  bytes = 0;
  defer(a.queue, op::fetch_add(a.target.span(0, 8), a.peer.target, 3), {&done, 1, &done});
  defer(a.queue, op::compare_swap(a.target.span(8, 8), a.peer.target, 10, 4), {&done, 2, &done});
  defer(a.queue, op::read(a.target.span(64, kChunk), a.peer.source.subspan(0, kChunk)),
        {&done, 3, &done});
  defer(a.queue, op::signal(then_add(a.peer.signal(0), 2)), {&done, 4, &done});
  defer_receive(a.queue, a.target.span(8192, 200), {&done, 5, &done}, &received);
  const Ticket sent = b.queue.send(b.source.span(0, 100), with_immediate(9));
  EXPECT_EQ(b.queue.wait(sent, 10ms), Status::timeout);

  go.add();
  ASSERT_EQ(done.wait(6), Status::ok);
  EXPECT_EQ(std::pair(received.size, received.immediate), std::pair(Word{100}, 9U));
  EXPECT_EQ(b.signal_value(0), 2U);
  a.expect_word(0, 7, "what was added to");
  a.expect_word(8, 10, "what was swapped");
  a.expect(64, kChunk, b.seed, 0, "the read");
  a.expect(8192, 100, b.seed, 0, "the message");
  b.expect_word(0, 4, "the word");
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Triggers, AGraphStartsABatchWithOneTriggerAndWaitsForIt) {
  constexpr Word kRounds = 20;
  constexpr Word kBatch = 5;
  Pair pair(
      gpu(),
      {.memory = layout().memory, .signal_memory = MemoryKind::gpu, .settings = layout().settings});
  auto& [a, b] = pair;
  Counter go = a.nic.create_counter({MemoryKind::pinned});
  Counter done = a.nic.create_counter({MemoryKind::pinned});
  const Signal completed = a.queue.watch(done);
  // The GPU counts the rounds in a word, which each batch must find up to date.
  const Span word = a.signal(0).word;
  for (Word i = 0; i < kRounds * kBatch; ++i) {
    defer(a.queue, op::write(a.peer.target.subspan(8 * i), word), {&go, i / kBatch + 1, &done});
    b.expect_word(8 * i, i / kBatch + 1, "the round");
  }
  CudaStream stream = gpu().make_stream();
  const auto start_round = gpu().capture(stream, [&] {
    gpu().add_one(stream, word, word);
    Sequence(pair.a.nic).add(go).enqueue(stream);
  });
  for (Word round = 1; round <= kRounds; ++round) {
    start_round();
    a.queue.on(stream).wait(completed, round * kBatch);
  }
  gpu().finish(stream);
  EXPECT_EQ(a.queue.status(), Status::ok);
  EXPECT_EQ(done.value(), kRounds * kBatch);
  EXPECT_TRUE(no(pair.differences()));

  a.queue.on(stream).wait(completed, kRounds * kBatch + 1);
  done.abort();
  gpu().finish(stream);
  EXPECT_EQ(a.queue.status(), Status::counter_failed);
}

TEST_P(Triggers, NoAdditionIsLostWhenAllAddAtOnce) {
  constexpr Word kEach = 200;
  Pair pair(gpu(), layout());
  auto& [a, b] = pair;
  Counter sum = a.nic.create_counter({MemoryKind::pinned});
  sum.device().add(Thread(), 3);
  const RemoteSignal remote = sum.remote();
  const std::array streams{gpu().make_stream(), gpu().make_stream()};
  Sequence add(a.nic);
  add.add(sum);
  for (Word i = 0; i < kEach; ++i) {
    for (CudaStream stream : streams) add.enqueue(stream);
    b.queue.signal(then_add(remote, 1));
    defer(a.queue, op::write({}, {}), {.completion = &sum});
    sum.add();
  }
  for (CudaStream stream : streams) gpu().finish(stream);
  EXPECT_EQ(b.queue.wait_all(), Status::ok);
  EXPECT_EQ(sum.wait(5 * kEach + 3), Status::ok);
  EXPECT_EQ(sum.value(), 5 * kEach + 3);
}

TEST_P(Triggers, CancellingTakesBackOnlyWhatHasNotStarted) {
  Pair pair(gpu(), layout());
  auto& [a, b] = pair;
  Counter go = a.nic.create_counter();
  Counter first = a.nic.create_counter();
  Counter second = a.nic.create_counter();
  Received received;
  defer(a.queue, op::write(a.peer.target, a.source.span(0, 16)), {&go, 1, &first});
  defer(a.queue, op::write(a.peer.target, a.source.span(0, 64)), {&go, 2, &second});
  defer_receive(a.queue, a.target.span(), {&go, 2}, &received);
  go.add();
  EXPECT_EQ(a.queue.deferred().cancel(go), 2U);
  go.add();
  EXPECT_EQ(first.wait(1), Status::ok);
  EXPECT_EQ(second.wait(1), Status::cancelled);
  EXPECT_EQ(received.status, Status::cancelled);
  go = {};
  EXPECT_EQ(a.queue.wait(a.queue.write({}, Span())), Status::ok);
  b.expect(0, 16, a.seed, 0, "the write that had started");
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Triggers, CountersAndQueuesMayGoWithWorkPending) {
  Pair pair(gpu(), layout());
  auto& [a, b] = pair;
  Counter go = a.nic.create_counter();
  Counter done = a.nic.create_counter();
  Counter unwanted = a.nic.create_counter({MemoryKind::pinned});
  a.queue.watch(unwanted);
  defer_receive(a.queue, {}, {.completion = &unwanted});
  defer(a.queue, op::write(a.peer.target, a.source.span(0, 16)), {&go, 1, &unwanted});
  defer(a.queue, op::write({}, {}), {&go, 1, &done});
  defer(a.queue, op::write(a.peer.target, a.source.span(0, 64)), {&go, 2, &done});
  unwanted = {};
  EXPECT_EQ(b.queue.wait(b.queue.send(Span())), Status::ok);
  go.add();
  EXPECT_EQ(done.wait(1), Status::ok);
  go = {};
  EXPECT_EQ(done.wait(2), Status::counter_failed);
  EXPECT_TRUE(sleep_until([&] { return pair.a.queue.status() == Status::counter_failed; }));
  EXPECT_EQ(a.queue.deferred().post(op::write({}, {}), {}), Status::counter_failed);
  b.expect(0, 16, a.seed, 0, "the write that had started");
  EXPECT_TRUE(no(pair.differences()));

  Pair other(gpu(), layout());
  go = other.a.nic.create_counter();
  done = other.a.nic.create_counter();
  for (const Word threshold : {1U, 2U}) {
    defer(other.a.queue, op::write({}, {}), {&go, threshold, &done});
  }
  go.add();
  other.a.queue = {};
  EXPECT_EQ(done.wait(1), Status::ok);
  EXPECT_EQ(done.wait(2), Status::closed);
}

TEST_P(Triggers, EachSourceOfReceivesHasTheWholeDepthAndRoomComesBack) {
  Layout shallow = layout();
  shallow.options = {.depth = 2, .receive_depth = 2};
  Pair pair(gpu(), shallow);
  auto& [a, b] = pair;
  Counter go = a.nic.create_counter();
  Counter done = a.nic.create_counter();
  CudaStream stream = gpu().make_stream();
  for (Word round = 1; round <= 3; ++round) {
    ReceiveTicket last;
    for (int i = 0; i < 2; ++i) {
      a.queue.on(stream).receive({});
      last = a.queue.receive(Span());
      defer_receive(a.queue, {}, {.completion = &done});
      defer(a.queue, op::write({}, {}), {&go, round, &done});
    }
    gpu().finish(stream);
    EXPECT_EQ(a.queue.deferred().post(op::write({}, {}), {}), Status::deferred_full);
    EXPECT_EQ(a.queue.deferred().receive({}, {}), Status::deferred_full);
    go.add();
    for (int i = 0; i < 6; ++i) b.queue.send(Span());
    EXPECT_EQ(b.queue.wait_all(), Status::ok);
    EXPECT_EQ(a.queue.wait(last).status, Status::ok);
    ASSERT_EQ(done.wait(4 * round), Status::ok);
  }
}

TEST_P(Triggers, BadArgumentsAreRefusedAndChangeNothing) {
  Pair pair(gpu(), layout());
  Side& a = pair.a;
  Counter own = a.nic.create_counter();
  Counter foreign = pair.b.nic.create_counter({MemoryKind::pinned});
  Counter empty;
  const DeferredQueue deferred = a.queue.deferred();
  const Operation good = op::write({}, {});
  for (const Trigger& trigger : {Trigger{&foreign, 1}, Trigger{&empty, 1}, Trigger{nullptr, 1},
                                 Trigger{&own, 1, &foreign}}) {
    EXPECT_EQ(deferred.post(good, trigger), Status::invalid_argument);
  }
  EXPECT_EQ(deferred.post(op::write({}, a.source.span()), {&own, 1, &own}), Status::out_of_range);
  EXPECT_EQ(deferred.receive(a.target.span(1, ~0ULL), {}), Status::out_of_range);
  EXPECT_EQ(a.nic.create_queue().deferred().post(good, {}), Status::not_connected);
  EXPECT_EQ(DeferredQueue().post(good, {}), Status::closed);
  EXPECT_EQ(empty.wait(0), Status::closed);

  const auto names = [](const char* cause) { return ThrowsMessage<Error>(HasSubstr(cause)); };
  EXPECT_THAT([&] { a.nic.create_counter({MemoryKind::gpu}); }, names("host or pinned"));
  EXPECT_THAT([&] { own.device(); }, names("is pinned"));
  EXPECT_THAT([&] { a.queue.watch(foreign); }, names("another NIC"));
  EXPECT_THAT([&] { Sequence(a.nic).add(empty); }, names("empty"));
  defer(a.queue, good, {.completion = &own});
  EXPECT_EQ(own.wait(1), Status::ok);
}

TEST_P(Triggers, WaitingWorkUsesNoProcessorTime) {
  Layout usual = layout();
  usual.options.peer_timeout = 10s;
  std::deque<Node> ring = make_ring(gpu(), usual, 2);
  const auto time_used = [] {
    std::this_thread::sleep_for(20ms);
    const std::clock_t start = std::clock();
    std::this_thread::sleep_for(200ms);
    return std::chrono::microseconds(std::clock() - start);
  };
  const auto without_work = time_used();
  relay_by_sends(ring);
  EXPECT_LT(time_used(), 2 * without_work + 10ms);
  expect_all_go_round(ring);
}

}  // namespace
}  // namespace wv::test
