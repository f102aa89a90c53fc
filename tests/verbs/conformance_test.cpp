// The shared suites on the verbs path, and what must hold where requests take different ways. They
// run on the mock, or with WARPVERBS_TEST_DEVICE=1 on the device that the environment names.
#include <cstdlib>
#include <string_view>

#include "api/fixture.hpp"
#include "verbs/rig.hpp"

namespace wv::test {
namespace {

bool on_real_device() {
  return std::getenv("WARPVERBS_TEST_DEVICE") != nullptr;  // NOLINT(concurrency-mt-unsafe)
}

}  // namespace

/// To a real device the emulated GPU's memory is plain memory, so it stands for nvidia-peermem.
std::unique_ptr<Gpu> open_gpu() {
  const std::string_view suite =
      testing::UnitTest::GetInstance()->current_test_info()->test_suite_name();
  return std::make_unique<Rig>(on_real_device() ? std::nullopt : std::optional(MockHost()),
                               suite.starts_with("Direct") ? Offer::peermem : Offer::nothing);
}

namespace {

using namespace std::chrono_literals;
using testing::PrintToStringParamName;
using testing::Values;

constexpr Place kCpuOnHost{"cpu_on_host", kCpu, MemoryKind::host};
constexpr Place kCpuOnGpu{"cpu_on_gpu", kCpu, MemoryKind::gpu};
constexpr Place kDeviceOnHost{"device_on_host", kThread, MemoryKind::host};
constexpr Place kDeviceOnGpu{"device_on_gpu", kThread, MemoryKind::gpu};

INSTANTIATE_TEST_SUITE_P(Plain, Transfers,
                         Values(kCpuOnHost, kCpuOnGpu, kDeviceOnHost, kDeviceOnGpu),
                         PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Plain, Visibility, Values(kCpuOnHost, kDeviceOnGpu),
                         PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Plain, Batches, Values(kDeviceOnGpu), PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Plain, Statuses, Values(kCpuOnHost, kCpuOnGpu, kDeviceOnGpu),
                         PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Plain, Streams, Values(kStreamOnGpu, kStreamOnHost),
                         PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Plain, Triggers, Values(kStreamOnGpu), PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Plain, Reductions, Values(3));
INSTANTIATE_TEST_SUITE_P(Direct, Triggers, Values(kStreamOnGpu, kStreamOnHost),
                         PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Direct, Reductions, Values(3));
INSTANTIATE_TEST_SUITE_P(Direct, Streams, Values(kStreamOnGpu), PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Direct, Transfers, Values(kCpuOnGpu, kDeviceOnGpu),
                         PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Direct, Visibility, Values(kDeviceOnGpu), PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Direct, Statuses, Values(kDeviceOnGpu), PrintToStringParamName());

constexpr Sweep kSweep{.largest = 9000};

using PlainWays = GpuTest;

TEST_F(PlainWays, HostMemoryIsNeverStaged) {
  Pair pair(gpu(), with_room_for(kSweep, {}));
  EXPECT_TRUE(exchange(pair, kCpu, kSweep));
  EXPECT_EQ(pair.a.queue.info().path, Path::verbs);
  EXPECT_EQ(pair.a.queue.counters().staged_requests, 0U);
  EXPECT_EQ(pair.a.queue.counters().packets_sent, 0U);
}

TEST_F(PlainWays, KeepTheirOrderWhenOnlyOneEndOrOnlyTheSignalsAreStaged) {
  const Layout host = with_room_for(kSweep, {.signal_memory = MemoryKind::gpu});
  const Layout staged =
      with_room_for(kSweep, {.memory = MemoryKind::gpu, .signal_memory = MemoryKind::pinned});
  for (const Layout& other : {host, staged}) {
    Pair pair(gpu(), host, other);
    EXPECT_TRUE(exchange(pair, kThread, kSweep));
    EXPECT_GT(pair.a.queue.counters().staged_requests, 0U);
    EXPECT_THAT(pair.b.nic.info().gpu_memory, testing::StartsWith("staged through host memory: "));
  }
}

TEST_F(PlainWays, MessagesKeepTheirOrderWhenASourceOrAReceiveIsTheFirstToBeStaged) {
  for (const bool source_is_staged : {true, false}) {
    Pair pair(gpu(), {});
    Side& side = source_is_staged ? pair.a : pair.b;
    std::byte* bytes = gpu().allocate(MemoryKind::gpu, 100);
    gpu().fill(MemoryKind::gpu, bytes, 100, 7);
    const Region staged = side.nic.register_memory(bytes, 100);
    std::vector<ReceiveTicket> tickets;
    for (std::size_t i = 0; i < 6; ++i) {
      const bool into_gpu = i == 3 && !source_is_staged;
      tickets.push_back(
          pair.b.queue.receive(into_gpu ? staged.span() : pair.b.target.span(100 * i, 100)));
    }
    for (std::size_t i = 0; i < 6; ++i) {
      const bool from_gpu = i == 3 && source_is_staged;
      pair.a.queue.send(from_gpu ? staged.span(0, 90 + i) : pair.a.source.span(0, 90 + i));
      if (i != 3 || from_gpu)
        pair.b.expect(100 * i, 90 + i, from_gpu ? 7 : pair.a.seed, 0, "a send");
    }
    for (std::size_t i = 0; i < 6; ++i) EXPECT_EQ(pair.b.queue.wait(tickets[i]).size, 90 + i);
    EXPECT_EQ(pair.a.queue.wait(pair.a.queue.write(pair.a.peer.target, Span())), Status::ok);
    EXPECT_EQ(pair.a.queue.counters().staged_requests, 3U);
    EXPECT_TRUE(no(pair.differences()));
  }
}

TEST_F(PlainWays, APeerThatIsNotWarpverbsIsReachedWithNativeRequestsAlone) {
  Pair pair(gpu(), with_room_for(kSweep, {}));
  pair.a.queue = pair.a.nic.create_queue();
  pair.b.queue = pair.b.nic.create_queue();
  pair.a.queue.connect(Address(pair.b.queue.address().roce()));
  pair.b.queue.connect(Address(pair.a.queue.address().roce()));
  EXPECT_TRUE(exchange(pair, kCpu, kSweep));
}

TEST_F(PlainWays, AQueueCanBeItsOwnPeer) {
  Side side(gpu(), with_room_for(kSweep, {.memory = MemoryKind::gpu}), 1);
  side.connect(side.card());
  EXPECT_TRUE(no(run(gpu(), kThread, {every_operation(side, Poster::thread, kSweep)})));
  EXPECT_TRUE(no(side.differences()));
}

TEST_F(PlainWays, RightsAndDomainsHold) {
  Pair pair(gpu(), {});
  std::byte* bytes = gpu().allocate(MemoryKind::host, 64);
  const Region read_only = pair.b.nic.register_memory(bytes, 64, Access::remote_read);
  const Region elsewhere =
      pair.b.nic.register_memory(bytes, 64, Access::all, pair.b.nic.create_domain());
  const Span source = pair.a.source.span(0, 64);
  EXPECT_EQ(Queues(pair).run(op::read(source, read_only.remote())), Status::ok);
  EXPECT_EQ(Queues(pair).run(op::write(read_only.remote(), source)), Status::remote_access_error);
  EXPECT_EQ(Queues(pair).run(op::write(elsewhere.remote(), source)), Status::remote_access_error);
  Queues queues(pair);
  EXPECT_EQ(queues.b.wait(queues.b.read(read_only.span(), pair.b.peer.source.subspan(0, 8))),
            Status::local_access_error);
}

using DirectWays = GpuTest;

TEST_F(DirectWays, StageOnlyAtomicsWithResultsAndFlushBeforeSignalsInHostMemory) {
  Pair pair(gpu(), with_room_for(kSweep,
                                 {.memory = MemoryKind::gpu, .signal_memory = MemoryKind::pinned}));
  ASSERT_TRUE(pair.a.source.span().gpu_direct());
  EXPECT_TRUE(exchange(pair, kThread, kSweep));
  EXPECT_EQ(pair.a.queue.counters().staged_requests, 18U);
  EXPECT_GT(pair.b.queue.counters().gpu_flushes, 0U);
}

TEST_F(DirectWays, AWrongKeyInASignalThatWaitedForAFlushFailsBothEnds) {
  Pair pair(gpu(), {.memory = MemoryKind::gpu});
  Side& a = pair.a;
  const RemoteSpan signals = a.peer.signals;
  const RemoteSignal wrong(RemoteSpan(signals.address(), 8, signals.key() ^ 0x5a5a'0000));
  const Ticket good =
      a.queue.write(a.peer.target, a.source.span(0, 100), then_add(a.peer.signal(0), 1));
  a.queue.write(a.peer.target, a.source.span(0, 100), then_add(wrong, 1));
  a.queue.signal(then_add(a.peer.signal(0), 1));
  EXPECT_EQ(a.queue.wait_all(), Status::remote_access_error);
  EXPECT_EQ(a.queue.wait(good), Status::ok);
  EXPECT_TRUE(eventually([&] { return pair.b.queue.status() == Status::refused_request; }));
  EXPECT_EQ(pair.b.signal_value(0), 1U);
}

}  // namespace
}  // namespace wv::test
