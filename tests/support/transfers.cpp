#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <vector>

#include "support/conformance.hpp"

namespace wv::test {

testing::AssertionResult GpuTest::exchange(Pair& pair, const Shape& shape, const Sweep& sweep) {
  const std::string trouble = run(
      gpu(), shape,
      {every_operation(pair.a, shape.poster, sweep), every_operation(pair.b, shape.poster, sweep)});
  return no(trouble + pair.differences());
}

testing::AssertionResult crowd_shares_queue(Gpu& gpu, const Shape& shape, Layout layout,
                                            std::size_t count) {
  constexpr std::array<std::size_t, 5> kSizes = {8, 61, 200, 1001, 4200};
  constexpr std::size_t kStride = 4224;
  layout.size = (count + 1) * kStride;
  Pair pair(gpu, layout);
  Side& a = pair.a;
  const RemoteSpan counter = a.peer.signal(1).word;
  std::vector<Script> scripts;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t size = kSizes[i % kSizes.size()];
    const std::size_t at = i * kStride + i % 16;
    pair.b.expect(at, size, a.seed, i, "a write by poster " + std::to_string(i));
    Script& script = scripts.emplace_back(a.queue);
    script.post(op::write(a.peer.target.subspan(at, size), a.source.span(i, size),
                          then_add(a.peer.signal(0), 1)));
    script.post(op::fetch_add(a.target.span(8 * i, 8), counter, 1));
    script.add({.action = i % 2 == 0 ? Action::wait : Action::wait_all});
  }
  std::string trouble = run(gpu, shape, std::move(scripts));
  trouble += pair.b.differences();
  for (const std::size_t index : {0, 1}) {
    if (const Word value = pair.b.signal_value(index); value != count) {
      trouble += "counter " + std::to_string(index) + " is " + std::to_string(value) + "\n";
    }
  }
  std::vector<Word> old_values(count);
  gpu.download(reinterpret_cast<std::byte*>(old_values.data()), a.target.span().data(), 8 * count);
  std::ranges::sort(old_values);
  std::vector<Word> each_once(count);
  std::iota(each_once.begin(), each_once.end(), 0);
  if (old_values != each_once) trouble += "the fetch_adds did not return each value once\n";
  return no(trouble);
}

namespace {

TEST_P(Transfers, EveryOperationMovesExactlyItsBytes) {
  const Sweep sweep;
  Pair pair(gpu(), with_room_for(sweep, layout()));
  EXPECT_TRUE(exchange(pair, shape(), sweep));
}

TEST_P(Transfers, SurviveLossReorderingDuplicationAndCorruption) {
  const Sweep sweep{.largest = 13'000};
  Layout faulty = with_room_for(sweep, layout());
  if (GetParam().local) faulty.settings.path = Path::automatic;  // Faults keep it on roce.
  faulty.settings.set("faults", "drop=0.02,reorder=0.02,duplicate=0.02,corrupt=0.01,seed=7");
  Pair pair(gpu(), faulty);
  EXPECT_TRUE(exchange(pair, shape(), sweep));
  EXPECT_GT(pair.a.queue.counters().retransmitted_packets, 0U);
  EXPECT_GT(pair.a.nic.counters().icrc_errors + pair.b.nic.counters().icrc_errors, 0U);
}

TEST_P(Transfers, OverlappingWritesLandInOrder) {
  constexpr std::array<std::size_t, 7> kSizes = {9000, 8, 4096, 40, 700, 64, 128};
  Pair pair(gpu(), layout());
  Side& a = pair.a;
  Script script(a.queue);
  // Each window is written several times over, and the bytes that remain show the order.
  for (std::size_t i = 0; i < 300; ++i) {
    const std::size_t size = kSizes[i % kSizes.size()];
    const std::size_t to = i / 15 * 10'000 + pattern_word(3, i) % 5 * (i % 2 == 0 ? 16 : 7);
    script.post(op::write(a.peer.target.subspan(to, size), a.source.span(3 * i, size)));
    pair.b.expect(to, size, a.seed, 3 * i, "write " + std::to_string(i));
  }
  EXPECT_TRUE(runs({script.wait_all()}));
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Transfers, StreamsOfEqualWritesLandInOrderLapAfterLap) {
  constexpr std::array<std::size_t, 9> kSizes = {16, 48, 64, 100, 128, 272, 512, 1024, 2048};
  constexpr std::uint32_t kRun = 64;
  Pair pair(gpu(), layout());
  Side& a = pair.a;
  Script script(a.queue);
  std::size_t base = 0;
  for (const std::size_t size : kSizes) {
    const std::size_t places = size <= 128 ? 300 : 23;
    for (std::size_t first = 0; first < 3 * places; first += kRun) {
      std::vector<Slot> slots;
      for (std::uint32_t i = 0; i < kRun; ++i) {
        const std::size_t to = base + (first + i) * 7 % places * size;
        const std::size_t from = (first + i) * (size == 100 ? 3 : 16);
        slots.push_back({i, op::write(a.peer.target.subspan(to), a.source.span(from, size))});
        pair.b.expect(to, size, a.seed, from, "a write of " + std::to_string(size));
      }
      if (GetParam().shape.poster != Poster::cpu) {
        script.batch(Action::parallel_batch, kRun, slots);
      } else {
        for (const Slot& slot : slots) script.post(slot.operation);
      }
    }
    base += (places * size + 15) / 16 * 16;
  }
  EXPECT_TRUE(runs({script.wait_all()}));
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Transfers, AReadAndAnAtomicSeeTheWriteBeforeThem) {
  constexpr std::size_t kSize = 20'008;
  Pair pair(gpu(), layout());
  Side& a = pair.a;
  const RemoteSpan far = a.peer.target.subspan(0, kSize);
  Script script(a.queue);
  script.post(op::write(far, a.source.span(0, kSize)));
  script.post(op::read(a.target.span(1, kSize), far));
  script.post(op::write(far, a.source.span(8, kSize), fenced()));
  script.post(op::fetch_add(a.target.span(30'000, 8), far.subspan(kSize - 8), 0));
  a.expect(1, kSize, a.seed, 0, "the read, which a fenced write must not overtake");
  a.expect(30'000, 8, a.seed, kSize, "the old value");
  pair.b.expect(0, kSize, a.seed, 8, "the fenced write");
  EXPECT_TRUE(runs({script.wait()}));
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Transfers, AFencedWriteForwardsWhatTheReadBeforeItBrought) {
  Pair pair(gpu(), layout());
  Side& a = pair.a;
  Script script(a.queue);
  std::size_t at = 0;
  for (const std::size_t size : {24, 1000, 20'001}) {
    script.post(op::read(a.target.span(at, size), a.peer.source.subspan(at, size)));
    script.post(op::write(a.peer.target.subspan(at), a.target.span(at, size), fenced()));
    a.expect(at, size, pair.b.seed, at, "the read");
    pair.b.expect(at, size, pair.b.seed, at, "the fenced write");
    at += size + 33;
  }
  EXPECT_TRUE(runs({script.wait()}));
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Transfers, ASendWaitsForAReceiveThatComesLate) {
  Pair pair(gpu(), layout());
  Script script(pair.a.queue);
  script.post(op::send(pair.a.source.span(1, 5000), with_immediate(9)));
  script.add({.action = Action::poll_once}).gives(Status::pending).wait();
  Running sender(gpu(), shape(), {script});
  ASSERT_TRUE(eventually([&] { return sender.has_begun(3) || sender.has_ended(); }));
  ASSERT_TRUE(eventually([&] { return pair.a.queue.counters().rnr_naks_received > 0; }));

  const ReceiveTicket ticket = pair.b.queue.receive(pair.b.target.span(3, 6000));
  EXPECT_TRUE(no(sender.finish()));
  const Received received = pair.b.queue.wait(ticket);
  EXPECT_EQ(received.status, Status::ok);
  EXPECT_EQ(received.size, 5000U);
  EXPECT_EQ(received.immediate, 9U);
  pair.b.expect(3, 5000, pair.a.seed, 1, "the send");
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Transfers, SeveralPostersShareAQueueOfDepthTwo) {
  Layout shallow = layout();
  shallow.options.depth = 2;
  EXPECT_TRUE(crowd_shares_queue(gpu(), shape(), shallow, 10));
}

TEST_P(Visibility, WhoeverSawASignalSeesTheDataBeforeIt) {
  Pair pair(gpu(), layout());
  const std::uint32_t rounds = small_run() ? 18 : 90;
  EXPECT_TRUE(runs({signalled_rounds(pair.a, rounds), signalled_rounds(pair.b, rounds)}));
}

TEST_P(Visibility, ASignalRightBehindItsDataStillFollowsIt) {
  constexpr std::uint64_t kSet = ~std::uint64_t{0};
  Pair pair(gpu(), layout());
  Side& a = pair.a;
  const Region& target = pair.b.target;
  Script writer(a.queue);
  Script reader(pair.b.queue);
  std::size_t word = 0;
  for (const std::size_t size : {1, 8, 40, 61, 64, 96, 248, 249, 256}) {
    word += 512;
    writer.post(op::write(a.peer.target.subspan(word - size), a.source.span(0, size),
                          then_set(RemoteSignal(a.peer.target.subspan(word)), kSet)));
    writer.wait();
    reader.wait(target.signal(word), kSet).check(target.span(word - size, size), a.seed);
  }
  EXPECT_TRUE(runs({writer, reader}));
}

TEST_P(Visibility, WhoeverSawAReadOrAReceiveCompleteSeesItsData) {
  Pair pair(gpu(), layout());
  Side& a = pair.a;
  Script reader(a.queue);
  Script sender(pair.b.queue);
  for (const std::size_t size : {8, 100, 4096, 9001}) {
    // Each check leaves the bytes in the poster's cache, where they go stale.
    const Span span = a.target.span(0, size);
    reader.fill(span, kPoison).check(span, kPoison);
    reader.post(op::read(span, a.peer.source.subspan(0, size))).wait().check(span, pair.b.seed);
    reader.fill(span, kPoison).check(span, kPoison);
    reader.receive(span).wait_receive({.size = size}).check(span, pair.b.seed);
    sender.post(op::send(pair.b.source.span(0, size))).wait();
  }
  EXPECT_TRUE(runs({reader, sender}));
}

TEST_P(Batches, UnfilledSlotsDoNothingEvenWhereTheRingHeldOperations) {
  Pair pair(gpu(), layout());
  Side& a = pair.a;
  const Operation count = op::signal(then_add(a.peer.signal(0), 1));
  std::vector<Slot> full;
  for (std::uint32_t i = 0; i < kMaxBatchSize; ++i) full.push_back({i, count});
  Script script(a.queue);
  // One lap of operations, then over two laps of holes, since a slot only knows its lap's parity.
  for (int i = 0; i < 4; ++i) script.batch(Action::parallel_batch, kMaxBatchSize, full);
  for (std::uint32_t i = 0; i < 10; ++i) {
    const std::size_t at = std::size_t{200} * i;
    const std::array slots = {
        Slot{50 * i + 1, op::write(a.peer.target.subspan(at), a.source.span(i, 100))}};
    script.batch(i % 2 == 0 ? Action::batch : Action::parallel_batch, kMaxBatchSize, slots);
    pair.b.expect(at, 100, a.seed, i, "the one filled slot");
  }
  script.wait().batch(Action::batch, 3, {}).wait().batch(Action::batch, 0, {}).wait();
  EXPECT_TRUE(runs({script.post(count).wait()}));
  EXPECT_EQ(pair.b.signal_value(0), 4 * kMaxBatchSize + 1);
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Batches, OneLongerThanTheQueueIsRefused) {
  Layout shallow = layout();
  shallow.options.depth = 8;
  Pair pair(gpu(), shallow);
  const std::array slots = {Slot{0, op::write(pair.a.peer.target, pair.a.source.span(0, 8))}};
  Script script(pair.a.queue);
  script.batch(Action::batch, 9, slots).gives(Status::too_large);
  EXPECT_TRUE(runs({script.wait_all().gives(Status::too_large)}));
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Batches, ASlotPastTheRunFailsTheQueue) {
  Pair pair(gpu(), layout());
  const std::array slots = {Slot{2, op::write(pair.a.peer.target, pair.a.source.span(0, 8))}};
  Script script(pair.a.queue);
  script.batch(Action::batch, 2, slots).wait(pair.a.signal(0), 1).gives(Status::out_of_range);
  EXPECT_TRUE(runs({script}));
  EXPECT_TRUE(no(pair.differences()));
}

}  // namespace
}  // namespace wv::test
