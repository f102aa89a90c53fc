// What the data path may cost in memory.
#include <atomic>
#include <cstdlib>
#include <new>

#include "api/fixture.hpp"
#include "warpverbs/device.hpp"

namespace {
std::atomic<std::uint64_t> allocations{0};
}  // namespace

// NOLINTBEGIN(*-no-malloc, readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t size) {
  allocations.fetch_add(1, std::memory_order_relaxed);
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
// NOLINTEND(*-no-malloc, readability-inconsistent-declaration-parameter-name)

namespace wv::test {
namespace {

using Footprint = ApiTest;

TEST_F(Footprint, TheDataPathAllocatesNothingEvenWhereItRepairsLosses) {
  static_assert(sizeof(detail::LaneHost) < 32U << 20, "all that a lane pins");
  for (const MemoryKind memory : {MemoryKind::host, MemoryKind::gpu}) {
    Layout layout{.memory = memory};
    if (memory == MemoryKind::gpu) layout.settings.set("faults", "drop=0.5%");
    Pair pair(gpu(), layout);
    Side& a = pair.a;
    const DeviceQueue device = a.queue.device();
    const std::uint64_t before = allocations;
    ASSERT_NE(before, 0U) << "allocations are not counted";
    for (std::size_t i = 0; i < 600; ++i) {
      const std::size_t size = std::size_t{8} << i / 50;
      const Span from = a.source.span(0, size);
      const Extras signal = then_add(a.peer.signal(0), 1);
      pair.b.queue.receive(pair.b.target.span());
      a.queue.send(from);
      a.queue.read(a.target.span(), a.peer.source.subspan(0, size), signal);
      device.write(Thread{}, a.peer.target, from, signal);
      device.write(Thread{}, a.peer.target, from);
    }
    const Status on_device = device.wait_all(Thread{});
    const Status on_host = a.queue.wait_all();
    const std::uint64_t made = allocations - before;
    EXPECT_TRUE(on_device == Status::ok && on_host == Status::ok);
    EXPECT_EQ(made, 0U);
  }
}

}  // namespace
}  // namespace wv::test
