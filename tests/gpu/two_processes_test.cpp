// Both processes run each of these bodies. Each has at most one kernel of its own running, so they
// also suit compute-sanitizer, which may make the kernels of one process take turns.
#include <chrono>
#include <cstdlib>

#include "gpu/fixture.hpp"
#include "gpu/peer.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;

std::uint64_t seed_of_this_process() { return is_second_process() ? 2 : 1; }

void connect(Peer& peer, Side& side) {
  side.connect(peer.trade(side.card()));
  peer.meet();
}

/// Without MPS the kernels of two processes take turns, and a round trip takes milliseconds.
bool under_mps() {
  return std::getenv("CUDA_MPS_PIPE_DIRECTORY") != nullptr;  // NOLINT(concurrency-mt-unsafe)
}

class TwoProcesses : public PlaceTest {
 protected:
  /// Neither goes on, and perhaps away, while the other may need it.
  testing::AssertionResult both_run(Peer& peer, const Script& script) {
    peer.meet();
    testing::AssertionResult result = runs({script});
    if (!result) return result;
    peer.meet();
    return result;
  }
};

TEST_P(TwoProcesses, EveryOperationMovesExactlyItsBytes) {
  const Sweep sweep = small_run() ? Sweep{.alignments = 1, .largest = 13'000}
                                  : Sweep{.alignments = 7, .largest = 400'000};
  Peer peer;
  Side side(gpu(), with_room_for(sweep, layout()), seed_of_this_process());
  connect(peer, side);
  EXPECT_TRUE(both_run(peer, every_operation(side, shape().poster, sweep)));
  EXPECT_TRUE(no(side.differences()));
}

TEST_P(TwoProcesses, AKernelThatSawASignalSeesTheDataBeforeIt) {
  const std::uint32_t rounds = small_run() ? 18 : under_mps() ? 2000 : 180;
  Peer peer;
  Side side(gpu(), layout(), seed_of_this_process());
  connect(peer, side);
  EXPECT_TRUE(both_run(peer, signalled_rounds(side, rounds)));
}

class Gibibyte : public TwoProcesses {};

TEST_P(Gibibyte, IsWrittenReadAndSentWholeAndAtOddAlignments) {
  struct Message {
    std::size_t size, from, to;
  };
  const std::size_t whole = small_run() ? 1U << 18 : 1U << 30;
  Peer peer;
  Layout large = layout();
  large.size = whole + 8192;
  Side side(gpu(), large, seed_of_this_process());
  connect(peer, side);
  const Timeout timeout = 2 * patience();
  Word signals = 0;
  // The first process posts. The second's kernel waits, so that both ends are at this scope.
  for (const auto [size, from, to] : {Message{whole, 0, 4096}, Message{whole - 13, 5, 4099}}) {
    for (const std::string_view verb : {"write", "read", "send"}) {
      SCOPED_TRACE(fmt::format("{} of {} bytes", verb, size));
      const Span source = side.source.span(from, size);
      const Span target = side.target.span(to, size);
      const Extras done = then_add(side.peer.signal(0), 1);
      Script script(side.queue);
      if (is_second_process()) {
        if (verb == "send") script.receive(target).wait_receive({.size = size}).within(timeout);
        script.wait(side.signal(0), ++signals).within(timeout);
      } else {
        script.post(verb == "write" ? op::write(side.peer.target.subspan(to), source, done)
                    : verb == "send"
                        ? op::send(source, done)
                        : op::read(target, side.peer.source.subspan(from, size), done));
        script.wait().within(timeout);
      }
      peer.meet();
      const auto start = std::chrono::steady_clock::now();
      ASSERT_TRUE(both_run(peer, script));
      const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
      if (!is_second_process()) fmt::print("{} of {} bytes: {:.2f} s\n", verb, size, took.count());

      const bool is_target = is_second_process() != (verb == "read");
      EXPECT_TRUE(holds_only(as_cuda(gpu()), side, to, from, is_target ? size : 0));
      gpu().fill(MemoryKind::gpu, side.target.span().data(), large.size, kPoison);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, TwoProcesses, testing::Values(kByThread, kByWarp, kByBlock),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Local, TwoProcesses,
                         testing::Values(on_local(kByWarp), on_local(kByBlock)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Local, Gibibyte, testing::Values(on_local(kByBlock)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, Gibibyte, testing::Values(kByThread, kByWarp, kByBlock),
                         testing::PrintToStringParamName());

using KilledPeer = GpuTest;

TEST_F(KilledPeer, EndsTheWaitsOfAKernelWithPeerDead) {
  Peer peer;
  // Under MPS, killing a process with a kernel running could harm the other's, so it has none.
  Layout layout{.memory = is_second_process() ? MemoryKind::host : MemoryKind::gpu};
  layout.options.peer_timeout = 1s;
  Side side(gpu(), layout, seed_of_this_process());
  connect(peer, side);
  if (is_second_process()) return peer.meet();

  const Operation write = op::write(side.peer.target, side.source.span(0, 5000));
  Script script(side.queue);
  script.post(write).wait().wait(side.signal(0), 1).gives(Status::peer_dead);
  script.post(write).gives(Status::peer_dead).wait_all().gives(Status::peer_dead);
  Running kernel(gpu(), kBlock, {script});
  EXPECT_TRUE(eventually([&] { return kernel.has_begun(3) || kernel.has_ended(); }));
  peer.kill();
  EXPECT_TRUE(no(kernel.finish()));
  EXPECT_EQ(side.queue.status(), Status::peer_dead);
}

}  // namespace
}  // namespace wv::test
