// Two NICs in one process: the shared suites at every scope, and what only CUDA has.
#include <array>
#include <chrono>
#include <thread>

#include "gpu/fixture.hpp"
#include "warpverbs/error.hpp"

namespace wv::test {
namespace {

using testing::PrintToStringParamName;
using testing::Values;

constexpr Place kByCpu{"cpu", kCpu};
constexpr Place kByTile{"tile_of_8", {Poster::tile_of_8, 64}};
constexpr Place kByOddBlock{"block_of_48", {Poster::block, 48}};
constexpr Place kBySquareBlock{"block_of_12_by_10", {Poster::block, 12, 10}};
constexpr Place kOnPinned{"block_on_pinned", kBlock, MemoryKind::pinned};
constexpr Place kOnHost{"warp_on_host", kWarp, MemoryKind::host};

INSTANTIATE_TEST_SUITE_P(Gpu, Transfers,
                         Values(kByThread, kByTile, kByWarp, kByBlock, kByOddBlock, kBySquareBlock,
                                kOnPinned, kOnHost, kByCpu),
                         PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, Visibility,
                         Values(kByThread, kByTile, kByWarp, kByBlock, kByOddBlock, kOnPinned),
                         PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, Streams, Values(kStreamOnGpu, kStreamOnHost),
                         PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, Reductions, Values(1, 2, 3, 4));
INSTANTIATE_TEST_SUITE_P(Gpu, Triggers, Values(kStreamOnGpu), PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, Batches, Values(kByThread, kByWarp, kByBlock),
                         PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, Statuses, Values(kByThread, kByWarp, kByBlock),
                         PrintToStringParamName());

Layout on_gpu() { return {.memory = MemoryKind::gpu}; }

class Crowds : public PlaceTest {
 protected:
  /// More blocks than the GPU holds at once, or thousands of threads.
  static std::size_t count() {
    if (small_run()) return 24;
    return shape().poster == Poster::block ? 1200 : 4096;
  }
};

TEST_P(Crowds, ShareOneQueue) {
  EXPECT_TRUE(crowd_shares_queue(gpu(), shape(), layout(), count()));
}

TEST_P(Crowds, ShareAQueueOfDepthThree) {
  Layout shallow = layout();
  shallow.options.depth = 3;
  EXPECT_TRUE(crowd_shares_queue(gpu(), shape(), shallow, count() / 2));
}

INSTANTIATE_TEST_SUITE_P(Gpu, Crowds,
                         Values(Place{"thread", {Poster::thread, 256}},
                                Place{"warp", {Poster::warp, 256}}, kByBlock),
                         PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(Local, Crowds,
                         Values(on_local({"thread", {Poster::thread, 256}}),
                                on_local({"warp", {Poster::warp, 256}}), on_local(kByBlock)),
                         PrintToStringParamName());

class Memory : public GpuTest {
 protected:
  CudaGpu& cuda() { return as_cuda(gpu()); }

  /// Every operation, then the whole source in one write, from a kernel.
  void expect_usable(std::function<std::byte*(std::size_t)> allocate) {
    const Sweep sweep{.largest = 13'000};
    Layout layout = with_room_for(sweep, on_gpu());
    layout.allocate = std::move(allocate);
    Pair pair(gpu(), layout);
    ASSERT_TRUE(exchange(pair, kBlock, sweep));
    Script script(pair.a.queue);
    script.post(op::write(pair.a.peer.target, pair.a.source.span())).wait();
    EXPECT_TRUE(no(run(gpu(), kBlock, {script})));
    EXPECT_TRUE(holds_only(cuda(), pair.b, 0, 0, layout.size));
  }
};

TEST_F(Memory, ASliceOfACudaMallocBlockWorks) {
  constexpr std::size_t kOffset = 4104;
  expect_usable([&](std::size_t size) {
    return gpu().allocate(MemoryKind::gpu, size + 2 * kOffset) + kOffset;
  });
}

TEST_F(Memory, FromCudaMallocAsyncWorks) {
  expect_usable([&](std::size_t size) { return cuda().allocate_async(size); });
}

TEST_F(Memory, ThatIsManagedWorks) {
  expect_usable([&](std::size_t size) { return cuda().allocate_managed(size); });
}

TEST_F(Memory, AcrossTwoMappingsOfCuMemMapWorks) {
  expect_usable([&](std::size_t size) {
    const std::span<std::byte> both = cuda().map_twice(size);
    return both.data() + both.size() / 2 - 10'000;
  });
}

TEST_F(Memory, PastTheEndOfItsAllocationIsRefused) {
  constexpr std::size_t kSize = 4U << 20;
  Nic nic = gpu().make_nic(test_settings());
  std::byte* block = gpu().allocate(MemoryKind::gpu, kSize);
  EXPECT_EQ(nic.register_memory(block + 1, kSize - 1).span().kind(), MemoryKind::gpu);
  EXPECT_THROW(nic.register_memory(block + 1, std::uint64_t{1} << 36), Error);
  const std::span<std::byte> mapped = cuda().map_twice(kSize);
  EXPECT_EQ(nic.register_memory(mapped.data(), mapped.size()).span().kind(), MemoryKind::gpu);
  EXPECT_THROW(nic.register_memory(mapped.data() + 1, mapped.size()), Error);
}

using Paths = GpuTest;

TEST_F(Paths, KernelsWorkAtSmallMtusAndOnSeveralLanes) {
  const Sweep sweep{.largest = 13'000};
  for (const std::uint32_t mtu : {256, 1024}) {
    Layout layout = with_room_for(sweep, on_gpu());
    layout.settings.mtu = mtu;
    layout.settings.lanes = 2;
    Pair pair(gpu(), layout);
    EXPECT_EQ(pair.a.queue.info().mtu, mtu);
    EXPECT_TRUE(exchange(pair, mtu == 256 ? kWarp : kBlock, sweep)) << "MTU " << mtu;
  }
}

using Mover = GpuTest;

TEST_F(Mover, ServesAWriteAReadAndAnAtomicWhereNoKernelRuns) {
  Pair pair(gpu(), {}, on_gpu());
  Side& a = pair.a;
  a.queue.write(a.peer.target.subspan(19), a.source.span(2, 100'001));
  a.queue.read(a.target.span(19, 100'001), a.peer.source.subspan(7, 100'001));
  EXPECT_EQ(a.queue.wait(a.queue.fetch_add(a.target.span(0, 8), a.peer.target, 1)), Status::ok);
  a.expect(19, 100'001, pair.b.seed, 7, "the read");
  pair.b.expect(19, 100'001, a.seed, 2, "the write");
  pair.b.expect_word(0, kPoisonWord + 1, "the atomic");
  EXPECT_TRUE(no(pair.differences()));
  EXPECT_GT(pair.b.nic.counters().mover_launches, 0U);
}

TEST_F(Mover, ServesTheScatterListsAndSignalWaitsOfACpuThread) {
  constexpr std::size_t kSize = 5003;
  Pair pair(gpu(), on_gpu());
  Side& a = pair.a;
  std::byte* bytes = gpu().allocate(MemoryKind::host, 4 * kSize);
  fill_on_cpu(bytes, 4 * kSize, 9);
  const Region host = a.nic.register_memory(bytes, 4 * kSize);
  const std::array gathered = {a.source.span(1, kSize), host.span(0, kSize), a.source.span(0, 3)};
  a.queue.write(a.peer.target.subspan(5), gathered, then_add(a.peer.signal(0), 2));
  EXPECT_EQ(pair.b.queue.wait(pair.b.signal(0), 2), Status::ok);
  pair.b.expect(5, kSize, a.seed, 1, "the first part, from the GPU");
  pair.b.expect(5 + kSize, kSize, 9, 0, "the second part, from the host");
  pair.b.expect(5 + 2 * kSize, 3, a.seed, 0, "the third part, from the GPU");
  EXPECT_TRUE(no(pair.b.differences()));

  const std::array scattered = {host.span(2 * kSize, kSize), a.target.span(7, kSize)};
  EXPECT_EQ(a.queue.wait(a.queue.read(scattered, a.peer.source.subspan(0, 2 * kSize))), Status::ok);
  a.expect(7, kSize, pair.b.seed, kSize, "the part that was read into the GPU");
  EXPECT_TRUE(no(a.differences()));
  fill_on_cpu(bytes, kSize, pair.b.seed);
  EXPECT_TRUE(std::equal(bytes, bytes + kSize, bytes + 2 * kSize));
}

TEST_F(Mover, DoesNotBreakAGraphCapture) {
  constexpr std::size_t kSize = 50'000;
  Pair pair(gpu(), {}, on_gpu());
  Side& a = pair.a;
  std::byte* filled = gpu().allocate(MemoryKind::gpu, kSize);
  as_cuda(gpu()).fill_by_graph(filled, kSize, 5, [&] {
    const std::uint64_t enough = pair.b.nic.counters().mover_launches + 3;
    Status status = Status::ok;
    EXPECT_TRUE(eventually([&] {
      status = a.queue.wait(a.queue.write(a.peer.target, a.source.span(0, kSize)));
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      return status != Status::ok || pair.b.nic.counters().mover_launches >= enough;
    }));
    EXPECT_EQ(status, Status::ok);
  });
  EXPECT_EQ(as_cuda(gpu()).first_difference(filled, kSize, 5, 0), std::nullopt);
  EXPECT_TRUE(holds_only(as_cuda(gpu()), pair.b, 0, 0, kSize));
}

}  // namespace
}  // namespace wv::test
