// The local path: the shared suites, and CUDA IPC between two processes.
#include <gmock/gmock.h>

#include <chrono>
#include <thread>

#include "gpu/fixture.hpp"
#include "gpu/peer.hpp"
#include "local/mapped_suite.hpp"
#include "warpverbs/stream.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr Place kLocalTile = on_local({"tile_of_8", {Poster::tile_of_8, 64}});
constexpr Place kLocalOddBlock = on_local({"block_of_48", {Poster::block, 48}});

#define WV_ON_LOCAL(suite, ...)                                        \
  INSTANTIATE_TEST_SUITE_P(Local, suite, testing::Values(__VA_ARGS__), \
                           testing::PrintToStringParamName())
#define WV_EVERY_SCOPE on_local(kByThread), on_local(kByWarp), on_local(kByBlock)
WV_ON_LOCAL(Transfers, WV_EVERY_SCOPE, kLocalTile, kLocalOddBlock);
WV_ON_LOCAL(Visibility, WV_EVERY_SCOPE, kLocalTile, kLocalOddBlock);
WV_ON_LOCAL(Mapped, WV_EVERY_SCOPE, kLocalTile, kLocalOddBlock,
            on_local({"block_of_2", {Poster::block, 2}}));
WV_ON_LOCAL(Batches, WV_EVERY_SCOPE);
WV_ON_LOCAL(Statuses, WV_EVERY_SCOPE);
WV_ON_LOCAL(Streams, on_local(kStreamOnGpu));
WV_ON_LOCAL(Triggers, on_local(kStreamOnGpu));

/// Both processes run each body.
class Ipc : public GpuTest {
 protected:
  static Layout on_gpu(std::size_t size) {
    Layout layout{.memory = MemoryKind::gpu, .size = size};
    layout.settings.path = Path::local;
    return layout;
  }

  static std::uint64_t seed() { return is_second_process() ? 2 : 1; }

  static void join(Peer& peer, Side& side) {
    side.connect(peer.trade(side.card()));
    peer.meet();
    side.queue.device();
    peer.meet();
  }
};

TEST_F(Ipc, AKernelAndAStreamWriteWithNoNic) {
  constexpr std::size_t kSize = (8U << 20) + 5;
  Peer peer;
  Side side(gpu(), on_gpu(2 * kSize), seed());
  join(peer, side);
  EXPECT_EQ(side.queue.why_not_mapped(side.peer.target), "");
  Script script(side.queue);
  script.post(op::write(side.peer.target.subspan(7), side.source.span(3, 70'001))).wait();
  EXPECT_TRUE(no(run(gpu(), kBlock, {script})));
  CudaStream stream = gpu().make_stream();
  side.queue.on(stream).write(side.peer.target.subspan(70'008), side.source.span(70'004, kSize),
                              then_add(side.peer.signal(0), 1));
  gpu().finish(stream);
  peer.meet();
  EXPECT_EQ(side.signal_value(0), 1U);
  EXPECT_TRUE(holds_only(as_cuda(gpu()), side, 7, 3, 70'001 + kSize));
  EXPECT_EQ(side.queue.counters().packets_sent, 0U);
  peer.meet();
}

TEST_F(Ipc, MemoryThatCannotBeMappedGoesThroughTheNicAndSaysWhy) {
  using Allocate = std::function<std::byte*(std::size_t)>;
  CudaGpu& cuda = as_cuda(gpu());
  const std::vector<std::pair<const char*, Allocate>> kinds = {
      {"cudaMallocAsync", [&](std::size_t size) { return cuda.allocate_async(size); }},
      {"managed", [&](std::size_t size) { return cuda.allocate_managed(size); }},
      {"expandable_segments", [&](std::size_t size) { return cuda.map_twice(size).data(); }}};
  Peer peer;
  for (const auto& [why, allocate] : kinds) {
    Layout layout = on_gpu(50'000);
    layout.allocate = allocate;
    Side side(gpu(), layout, seed());
    join(peer, side);
    EXPECT_THAT(side.queue.why_not_mapped(side.peer.target), HasSubstr(why));
    EXPECT_EQ(side.queue.why_not_mapped(side.peer.signals), "");
    Script script(side.queue);
    script.post(op::write(side.peer.target.subspan(1), side.source.span(2, 40'001),
                          then_add(side.peer.signal(0), 1)));
    EXPECT_TRUE(no(run(gpu(), kBlock, {script.wait(side.signal(0), 1).wait()})));
    EXPECT_TRUE(holds_only(cuda, side, 1, 2, 40'001));
    peer.meet();
  }
}

TEST_F(Ipc, NoWriteLandsAfterARegionIsDestroyedUnderTraffic) {
  Peer peer;
  Side side(gpu(), on_gpu(16U << 20), seed());
  join(peer, side);
  if (is_second_process()) {
    peer.meet();
    return deregister_under_flood(gpu(), side, [&] { peer.meet(); });
  }
  Flood flood(gpu(), kBlock, side);
  EXPECT_TRUE(flood.has_landed());
  peer.meet();
  flood.expect_failure(Status::remote_access_error);
  peer.meet();
}

TEST_F(Ipc, ARegionIsGivenUpWhileTheDriverIsStalledBehindAWaitingKernel) {
  Peer peer;
  Side side(gpu(), on_gpu(4096), seed());
  join(peer, side);
  if (is_second_process()) {
    peer.meet();
    std::this_thread::sleep_for(200ms);  // Nothing shows when the call has begun to block.
    side.target = {};
    EXPECT_EQ(side.queue.wait(side.queue.signal(then_set(side.peer.signal(0), 1))), Status::ok);
    return peer.meet();
  }
  const std::function<void()> stall = as_cuda(gpu()).prepare(Stall::free);
  Running kernel(gpu(), kBlock,
                 {Script(side.queue).wait(side.signal(0), 1).within(patience() / 2)});
  EXPECT_TRUE(eventually([&] { return kernel.has_begun(1); }));
  peer.meet();
  stall();
  EXPECT_TRUE(no(kernel.finish()));
  peer.meet();
}

TEST_F(Ipc, AKilledPeerFailsAKernelThatIsWritingToItAndHoldsUpNoRegion) {
  Peer peer;
  Layout layout = on_gpu(16U << 20);
  layout.options.peer_timeout = 1s;
  Side side(gpu(), layout, seed());
  join(peer, side);
  // Under MPS, killing a process with a kernel running could harm the other's, so it has none.
  if (is_second_process()) {
    std::this_thread::sleep_for(100ms);  // Its last mover ends.
    peer.meet();
    return peer.meet();
  }
  peer.meet();
  Flood flood(gpu(), kBlock, side);
  EXPECT_TRUE(flood.has_landed());
  peer.kill();
  flood.expect_failure(Status::peer_dead);
  EXPECT_NE(side.queue.why_not_mapped(side.peer.target), "");
  EXPECT_EQ(side.signal_value(0), 0U) << "the GPU still works";
}

}  // namespace
}  // namespace wv::test
