// The shared suites on CPU threads, and the parts of the data path that only the host can set up.
#include <algorithm>
#include <array>
#include <chrono>
#include <set>
#include <thread>
#include <vector>

#include "api/fixture.hpp"

namespace wv::test {

std::unique_ptr<Gpu> open_gpu() { return std::make_unique<EmulatedGpu>(); }

namespace {

using namespace std::chrono_literals;
using testing::PrintToStringParamName;
using testing::Values;

constexpr Place kCpuOnHost{"cpu_on_host", kCpu, MemoryKind::host};
constexpr Place kCpuOnGpu{"cpu_on_gpu", kCpu, MemoryKind::gpu};
constexpr Place kDeviceOnHost{"device_on_host", kThread, MemoryKind::host};
constexpr Place kDeviceOnGpu{"device_on_gpu", kThread, MemoryKind::gpu};

INSTANTIATE_TEST_SUITE_P(Emulated, Transfers,
                         Values(kCpuOnHost, kCpuOnGpu, kDeviceOnHost, kDeviceOnGpu),
                         PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Emulated, Visibility, Values(kCpuOnHost, kDeviceOnGpu),
                         PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Emulated, Streams, Values(kStreamOnGpu, kStreamOnHost),
                         PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Emulated, Reductions, Values(1, 2, 3, 6));
INSTANTIATE_TEST_SUITE_P(Emulated, Triggers, Values(kStreamOnGpu, kStreamOnHost),
                         PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Emulated, Batches, Values(kDeviceOnGpu), PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Emulated, Statuses, Values(kCpuOnHost, kCpuOnGpu, kDeviceOnGpu),
                         PrintToStringParamName());

Layout on_gpu() { return {.memory = MemoryKind::gpu}; }

using Paths = ApiTest;

TEST_F(Paths, EveryMtuCarriesEveryOperationAndTheSmallerEndDecides) {
  const Sweep sweep{.largest = 9000};
  for (const std::uint32_t mtu : {256, 512, 1024, 2048, 4096}) {
    const Layout any = with_room_for(sweep, on_gpu());
    Layout limited = any;
    limited.settings.mtu = mtu;
    Pair pair(gpu(), any, limited);
    EXPECT_EQ(pair.a.queue.info().mtu, mtu);
    EXPECT_EQ(pair.b.queue.info().mtu, mtu);
    EXPECT_TRUE(exchange(pair, mtu % 3 == 1 ? kThread : kCpu, sweep)) << "MTU " << mtu;
  }
}

TEST_F(Paths, Ipv6CarriesEveryOperation) {
  const Sweep sweep;
  Layout layout = with_room_for(sweep, on_gpu());
  layout.settings.address = "::1";
  try {
    gpu().make_nic(layout.settings);
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  Pair pair(gpu(), layout);
  EXPECT_THAT(pair.a.queue.info().peer, testing::StartsWith("[::1]:"));
  EXPECT_TRUE(exchange(pair, kCpu, sweep));
}

TEST_F(Paths, QueuesSpreadOverLanesAndWorkSideBySide) {
  constexpr std::size_t kSize = 30'001;
  for (const Shape& shape : {kCpu, kThread}) {
    Layout first = on_gpu();
    Layout second = on_gpu();
    first.settings.lanes = 3;
    second.settings.lanes = 2;
    Pair pair(gpu(), first, second);
    Side& a = pair.a;
    std::vector<Queues> queues;
    queues.reserve(6);
    std::set<std::uint32_t> lanes;
    std::vector<Script> scripts;
    for (std::size_t i = 0; i < 6; ++i) {
      Queue& queue = queues.emplace_back(pair).a;
      lanes.insert(queue.info().lane);
      const Operation write = op::write(a.peer.target.subspan(i * (kSize + 9)),
                                        a.source.span(i, kSize), then_add(a.peer.signal(0), 1));
      scripts.emplace_back(queue).post(write).wait();
      pair.b.expect(i * (kSize + 9), kSize, a.seed, i, "queue " + std::to_string(i));
    }
    scripts.emplace_back(pair.b.queue).wait(pair.b.signal(0), 6);
    EXPECT_TRUE(no(run(gpu(), shape, scripts)));
    EXPECT_TRUE(no(pair.differences()));
    EXPECT_EQ(lanes.size(), a.nic.info().lanes);
  }
}

using Sharing = ApiTest;

TEST_F(Sharing, ManyThreadsPostToOneQueue) {
  EXPECT_TRUE(crowd_shares_queue(gpu(), kCpu, {}, 48));
  EXPECT_TRUE(crowd_shares_queue(gpu(), kThread, on_gpu(), 48));
}

TEST_F(Sharing, CpuThreadsAndKernelsUseOneQueueAtOnceWithTicketsOfTheirOwn) {
  Pair pair(gpu(), on_gpu());
  Side& a = pair.a;
  std::array scripts = {Script(a.queue), Script(a.queue)};
  for (std::size_t i = 0; i < 400; ++i) {
    scripts.at(i % 2).post(op::write(a.peer.target.subspan(i * 600), a.source.span(i, i + 100),
                                     then_add(a.peer.signal(0), 1)));
    pair.b.expect(i * 600, i + 100, a.seed, i, "write " + std::to_string(i));
  }
  Running kernel(gpu(), kThread, {scripts[0].wait_all()});
  EXPECT_TRUE(no(run(gpu(), kCpu, {scripts[1].wait_all()})));
  EXPECT_TRUE(no(kernel.finish()));
  EXPECT_EQ(pair.b.signal_value(0), 400U);
  EXPECT_TRUE(no(pair.differences()));
}

TEST_F(Sharing, AStalledQueueDoesNotBlockAnotherOnItsLane) {
  constexpr std::size_t kSize = 100;  // Too long for a descriptor, so it holds a slot.
  constexpr std::size_t kStalled = 40;
  Layout layout = on_gpu();
  layout.size = 1U << 20;
  Pair pair(gpu(), layout);
  Side& a = pair.a;
  Queues stalled(pair);
  Script sends(stalled.a);
  for (std::size_t i = 0; i < kStalled; ++i) sends.post(op::send(a.source.span(7 * i, kSize)));
  ASSERT_TRUE(no(run(gpu(), kThread, {sends})));

  Script writes(a.queue);
  for (std::size_t i = kStalled; i < 2 * detail::kSlots + 500; ++i) {
    writes.post(op::write(a.peer.target.subspan(128 * i), a.source.span(i, kSize)));
    pair.b.expect(128 * i, kSize, a.seed, i, "a write that passed the stalled queue");
  }
  EXPECT_TRUE(no(run(gpu(), kThread, {writes.wait_all()})));

  for (std::size_t i = 0; i < kStalled; ++i) {
    stalled.b.receive(pair.b.target.span(128 * i, kSize));
    pair.b.expect(128 * i, kSize, a.seed, 7 * i, "a send whose slot was used again");
  }
  EXPECT_TRUE(no(run(gpu(), kThread, {Script(stalled.a).wait_all()})));
  EXPECT_TRUE(no(pair.differences()));
}

using ScatterLists = ApiTest;

TEST_F(ScatterLists, MixHostAndGpuMemoryInEveryOperationThatTakesOne) {
  constexpr std::array<std::size_t, kMaxSegments> kSizes = {1,  5000, 0, 47, 4096, 3,   49,   9001,
                                                            16, 8,    1, 0,  700,  129, 4095, 2};
  constexpr std::size_t kStride = 30'000;
  Pair pair(gpu(), on_gpu());
  Side& a = pair.a;
  std::vector<std::byte> host_source(kStride);
  fill_on_cpu(host_source.data(), kStride, a.seed);
  std::vector<std::byte> host_target(3 * kStride);
  const Region source = a.nic.register_memory(host_source.data(), host_source.size());
  const Region target = a.nic.register_memory(host_target.data(), host_target.size());
  std::vector<std::byte> host_wanted = host_target;

  // The parts of a source follow each other; those of a target have gaps.
  std::vector<Span> gathered;
  std::array<std::vector<Span>, 2> scattered;
  std::size_t total = 0;
  for (std::size_t i = 0; i < kMaxSegments; ++i) {
    const std::size_t size = kSizes.at(i);
    const bool in_host = i % 3 == 0;
    gathered.push_back((in_host ? source : a.source).span(total, size));
    for (std::size_t use = 0; use < 2; ++use) {
      const std::size_t at = use * kStride + total + 21 * i;
      scattered.at(use).push_back((in_host ? target : a.target).span(at, size));
      if (!in_host) a.expect(at, size, pair.b.seed, total, "part " + std::to_string(i));
      for (std::size_t j = 0; in_host && j < size; ++j) {
        host_wanted[at + j] = pattern_byte(pair.b.seed, total + j);
      }
    }
    total += size;
  }

  const ReceiveTicket here = a.queue.receive(scattered[0]);
  const ReceiveTicket there = pair.b.queue.receive(pair.b.target.span(kStride, kStride));
  pair.b.queue.send(pair.b.source.span(0, total));
  a.queue.write(a.peer.target.subspan(3), gathered);
  a.queue.send(gathered);
  a.queue.read(scattered[1], a.peer.source.subspan(0, total));
  EXPECT_EQ(a.queue.wait_all(), Status::ok);
  EXPECT_EQ(a.queue.wait(here).size, total);
  EXPECT_EQ(pair.b.queue.wait(there).size, total);
  pair.b.expect(3, total, a.seed, 0, "the write");
  pair.b.expect(kStride, total, a.seed, 0, "the send");
  EXPECT_TRUE(no(pair.differences()));
  EXPECT_TRUE(host_target == host_wanted);
}

/// `Queue` takes no scope, and `DeviceQueue` takes one.
template <class AnyQueue, class... Scope>
void expect_named_calls_work(Pair& pair, AnyQueue& queue, Scope... scope) {
  Side& a = pair.a;
  const RemoteSpan far = a.peer.target;
  const std::byte* bytes = a.inline_source(Poster::cpu);
  pair.b.queue.receive(pair.b.target.span(300, 50));
  pair.b.queue.receive(pair.b.target.span(400, 50));
  queue.write(scope..., far.subspan(100), a.source.span(1, 11));
  queue.write_inline(scope..., far.subspan(200), bytes + 2, 12);
  queue.send(scope..., a.source.span(3, 13));
  queue.send_inline(scope..., bytes + 4, 14);
  queue.read(scope..., a.target.span(100, 50), a.peer.source.subspan(5, 15));
  queue.fetch_add(scope..., a.target.span(0, 8), far, 6);
  queue.compare_swap(scope..., a.target.span(8, 8), far, kPoisonWord + 6, 7);
  EXPECT_EQ(queue.wait(scope..., queue.signal(scope..., then_set(a.peer.signal(0), 8))),
            Status::ok);
  for (std::size_t i = 1; i <= 4; ++i) pair.b.expect(100 * i, 10 + i, a.seed, i, "a message");
  pair.b.expect_word(0, 7, "the word");
  a.expect(100, 15, pair.b.seed, 5, "the read");
  a.expect_word(8, kPoisonWord + 6, "the old value");
  EXPECT_TRUE(no(pair.differences()));
  EXPECT_EQ(pair.b.signal_value(0), 8U);
}

using NamedCalls = ApiTest;

TEST_F(NamedCalls, OfAQueuePostWhatTheySay) {
  Pair pair(gpu(), {});
  expect_named_calls_work(pair, pair.a.queue);
}

TEST_F(NamedCalls, OfADeviceQueuePostWhatTheySay) {
  Pair pair(gpu(), on_gpu());
  const DeviceQueue queue = pair.a.queue.device();
  expect_named_calls_work(pair, queue, Thread{});
}

using StalledGpu = ApiTest;

TEST_F(StalledGpu, HoldsBackCompletionsAndEvenHostSignalsUntilItMoves) {
  Layout sender{.size = 12U << 20};  // More than a lane can buffer.
  Pair pair(gpu(), sender,
            {.memory = MemoryKind::gpu, .signal_memory = MemoryKind::host, .size = sender.size});
  Side& a = pair.a;
  Queues other(pair);
  set_gpu_stalled(true);
  const Ticket first =
      a.queue.write(a.peer.target, a.source.span(0, 100), then_set(a.peer.signal(0), 1));
  a.queue.write(a.peer.target, a.source.span(), then_add(a.peer.signal(0), 1));
  EXPECT_TRUE(eventually([&] { return a.queue.counters().rnr_naks_received > 1; }));
  EXPECT_EQ(other.run(op::signal(then_add(a.peer.signal(1), 1))), Status::ok);
  EXPECT_EQ(a.queue.poll(first), Status::pending);
  EXPECT_EQ(pair.b.queue.wait(pair.b.signal(0), 1, 0s), Status::timeout);

  set_gpu_stalled(false);
  EXPECT_EQ(pair.b.queue.wait(pair.b.signal(0), 2), Status::ok);
  EXPECT_EQ(std::memcmp(pair.b.target.span().data(), a.source.span().data(), sender.size), 0);
  EXPECT_EQ(a.queue.wait_all(), Status::ok);
}

TEST_F(StalledGpu, IsNoHindranceWhileAKernelWaitsOnAnyQueue) {
  Pair pair(gpu(), {}, on_gpu());
  Side& a = pair.a;
  Side bystander(gpu(), {.signal_memory = MemoryKind::pinned}, 3);
  set_gpu_stalled(true);
  Running kernel(gpu(), kThread, {Script(bystander.queue).wait(bystander.signal(0), 1)});
  EXPECT_EQ(a.queue.wait(a.queue.write(a.peer.target, a.source.span(0, 100'000))), Status::ok);
  detail::publish(bystander.signal(0).word.data<Word>(), 1);
  EXPECT_TRUE(no(kernel.finish()));
  pair.b.expect(0, 100'000, a.seed, 0, "the write");
  EXPECT_TRUE(no(pair.differences()));
}

TEST_F(StalledGpu, IsBlamedOnTheRightEnd) {
  Pair pair(gpu(), {}, on_gpu());
  Queues inward(pair, {.timeout = 200ms});
  Queues outward(pair, {}, {.timeout = 200ms});
  set_gpu_stalled(true);
  const Ticket remote = inward.a.write(pair.a.peer.target, pair.a.source.span(0, 100));
  const Ticket local = outward.b.write(pair.b.peer.target, pair.b.source.span(0, 100));
  EXPECT_EQ(inward.a.wait(remote, patience()), Status::peer_slow);
  EXPECT_EQ(outward.b.wait(local, patience()), Status::gpu_stalled);
  set_gpu_stalled(false);
}

}  // namespace
}  // namespace wv::test
