// Data must reach a waiting kernel while the application makes a call that blocks all other CUDA
// work. The sender uses host memory and no CUDA call, as a remote peer would.
#include <chrono>
#include <thread>

#include "gpu/fixture.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;

class Stalls : public GpuTest {
 protected:
  CudaGpu& cuda() { return as_cuda(gpu()); }

  void expect_data_arrives_during(Stall stall) {
    constexpr std::size_t kSize = 200'001;
    Pair pair(gpu(), {}, {.memory = MemoryKind::gpu});
    Side& a = pair.a;
    const std::function<void()> call = cuda().prepare(stall);
    Script script(pair.b.queue);
    script.wait(pair.b.signal(0), 1).check(pair.b.target.span(3, kSize), a.seed);
    Running kernel(gpu(), kBlock, {script});
    ASSERT_TRUE(eventually([&] { return kernel.has_begun(1); }));

    Status sent = Status::pending;
    bool ended_while_stalled = false;
    std::jthread sender([&] {
      std::this_thread::sleep_for(200ms);  // Nothing shows when the call has begun to block.
      sent = a.queue.wait(a.queue.write(a.peer.target.subspan(3), a.source.span(0, kSize),
                                        then_add(a.peer.signal(0), 1)));
      ended_while_stalled = eventually([&] { return kernel.has_ended(); });
      cuda().unblock_streams();
    });
    call();
    sender.join();
    EXPECT_TRUE(no(kernel.finish()));
    EXPECT_EQ(sent, Status::ok);
    EXPECT_TRUE(ended_while_stalled);
    EXPECT_TRUE(holds_only(cuda(), pair.b, 3, 0, kSize));
  }
};

TEST_F(Stalls, DataArrivesDuringCudaFree) { expect_data_arrives_during(Stall::free); }
TEST_F(Stalls, DataArrivesDuringCudaFreeHost) { expect_data_arrives_during(Stall::free_host); }

TEST_F(Stalls, DataArrivesDuringTheFirstLaunchOfAKernel) {
  expect_data_arrives_during(Stall::first_launch);
}

TEST_F(Stalls, DataArrivesWhileFortyStreamsAreBlocked) {
  expect_data_arrives_during(Stall::blocked_streams);
}

TEST_F(Stalls, ALargeWriteOutlastsAKernelThatFillsTheTargetGpu) {
  Layout sender{.size = small_run() ? 16U << 20 : 256U << 20};
  sender.options.peer_timeout = 2s;  // Shorter than the stall, which must not look like death.
  Pair pair(gpu(), sender, {.memory = MemoryKind::gpu, .size = sender.size});
  Side& a = pair.a;
  const std::size_t size = sender.size - 100;

  cuda().saturate(4s);
  const Ticket ticket = a.queue.write(a.peer.target.subspan(33), a.source.span(1, size),
                                      then_add(a.peer.signal(0), 1));
  EXPECT_EQ(a.queue.wait(ticket, 1s), Status::timeout) << "the GPU was not saturated";
  EXPECT_EQ(a.queue.wait(ticket), Status::ok);
  cuda().finish();
  EXPECT_GT(a.queue.counters().rnr_naks_received, 0U);
  EXPECT_EQ(pair.b.signal_value(0), 1U);
  EXPECT_TRUE(holds_only(cuda(), pair.b, 33, 1, size));
}

}  // namespace
}  // namespace wv::test
