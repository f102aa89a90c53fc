// What one poster, queue or operation may not do to another.
#include <array>
#include <chrono>

#include "api/fixture.hpp"
#include "warpverbs/device.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;
using Sharing = ApiTest;

TEST_F(Sharing, ATicketIsRefusedByAnyoneButItsIssuer) {
  Pair pair(gpu(), {}, {});
  Queues other(pair);
  const DeviceQueue device = pair.a.queue.device();
  const Operation write = op::write(pair.a.peer.target, Span());
  const Ticket of_host = pair.a.queue.post(write);
  const Ticket of_kernel = device.post(Thread{}, write);
  ASSERT_EQ(other.run(write), Status::ok);

  EXPECT_EQ(other.a.wait(of_host), Status::invalid_argument);
  EXPECT_EQ(pair.a.queue.wait(of_kernel), Status::invalid_argument);
  EXPECT_EQ(device.wait(Thread{}, of_host), Status::invalid_argument);
  EXPECT_EQ(other.a.wait(pair.a.queue.receive(Span())).status, Status::invalid_argument);
  EXPECT_EQ(pair.a.queue.wait(device.receive(Thread{}, Span())).status, Status::invalid_argument);
  EXPECT_EQ(pair.a.queue.wait(of_host), Status::ok);
  EXPECT_EQ(device.wait(Thread{}, of_kernel), Status::ok);
}

TEST_F(Sharing, AKernelDoesNotWaitForAllThatTheCpuHasQueued) {
  constexpr std::uint64_t kAdds = 20'000;
  Pair pair(gpu(), {}, {});
  Queues queues(pair, {.depth = kMaxQueueDepth});
  const DeviceQueue device = queues.a.device();
  const RemoteSpan counter = pair.a.peer.signals;
  queues.a.send(Span());  // Holds everything up until all is posted.
  for (std::uint64_t i = 0; i < kAdds; ++i) queues.a.fetch_add({}, counter, 1);
  const Ticket look = device.fetch_add(Thread{}, pair.a.target.span(), counter, 0);
  while (queues.a.counters().rnr_naks_received < 20) queues.a.poll(Ticket{1});
  queues.b.receive(Span());

  ASSERT_EQ(device.wait(Thread{}, look), Status::ok);
  EXPECT_LT(pair.a.target_word(0), kAdds / 2);
  EXPECT_EQ(queues.a.wait_all(), Status::ok);
}

TEST_F(Sharing, AKernelThatFindsTheQueueFullLearnsWhetherThePeerIsSlowOrDead) {
  Pair pair(gpu(), {}, {});
  for (const Status verdict : {Status::peer_slow, Status::peer_dead}) {
    const Timeout silence = verdict == Status::peer_dead ? Timeout(400ms) : Timeout();
    Queues queues(pair, {.depth = 1, .timeout = 50ms, .peer_timeout = silence});
    if (verdict == Status::peer_dead) queues.b = Queue();
    const DeviceQueue device = queues.a.device();
    device.send(Thread{}, Span());
    EXPECT_EQ(device.send(Thread{}, Span()).status, verdict);
  }
}

TEST_F(Sharing, AWriteKeepsItsSignalWhenTheScatterListAfterItHasABadKey) {
  Pair pair(gpu(), {}, {});
  const Span source = pair.a.source.span(0, 16);
  const std::array good{source};
  const std::array bad{Span(source.address(), 16, source.key() ^ 1U, MemoryKind::host)};
  // The two must be ready together, so they wait behind more than the transport takes at once.
  Queues queues(pair, {.depth = 4096});
  queues.a.send(Span());
  for (int i = 0; i < 3000; ++i) queues.a.write(pair.a.peer.target, Span());
  const Extras signal = then_add(pair.a.peer.signal(0), 1);
  const Ticket first = queues.a.write(pair.a.peer.target, good, signal);
  const Ticket second = queues.a.write(pair.a.peer.target, bad, signal);
  queues.b.receive(Span());

  EXPECT_EQ(queues.a.wait(first), Status::ok);
  EXPECT_EQ(queues.a.wait(second), Status::local_access_error);
  EXPECT_EQ(pair.b.signal_value(0), 1U);
}

TEST_F(Sharing, ASignalRightBehindAShortWriteSharesItsPacket) {
  Pair pair(gpu(), {}, {});
  Queue& queue = pair.a.queue;
  const RemoteSpan target = pair.a.peer.target;
  const std::array<std::uint64_t, 2> words{1, 2};
  const auto packets_with_signal_at = [&](std::size_t offset) {
    const QueueCounters before = queue.counters();
    const Extras signal = then_set(RemoteSignal(target.subspan(offset)), 3);
    EXPECT_EQ(queue.wait(queue.post(op::write_inline(target, words.data(), 16, signal))),
              Status::ok);
    EXPECT_EQ(*pair.b.target.span(offset, 8).data<std::uint64_t>(), 3U);
    const QueueCounters after = queue.counters();
    return after.packets_sent - after.retransmitted_packets -
           (before.packets_sent - before.retransmitted_packets);
  };
  EXPECT_EQ(packets_with_signal_at(16), 1U);
  EXPECT_EQ(packets_with_signal_at(24), 2U);
}

TEST_F(Sharing, CancellingARegionsJobsSparesAQueueThatHasNone) {
  Layout impatient{.memory = MemoryKind::gpu, .signal_memory = MemoryKind::host};
  impatient.settings.timeout = 100ms;
  Pair pair(gpu(), {.options = {.peer_timeout = 500ms}}, impatient);
  Queues bystander(pair, {}, {.timeout = 60s});
  const Ticket unrelated = bystander.b.send(Span());
  set_gpu_stalled(true);
  const Ticket doomed = pair.a.queue.write(pair.a.peer.target, pair.a.source.span(0, 64));
  while (pair.b.nic.counters().gpu_jobs == 0) pair.a.queue.poll(doomed);
  pair.b.target = Region();
  set_gpu_stalled(false);

  EXPECT_EQ(pair.b.queue.wait(pair.b.signal(0), 1, 60s), Status::gpu_stalled);
  bystander.a.receive(Span());
  EXPECT_EQ(bystander.b.wait(unrelated), Status::ok);
}

TEST_F(Sharing, AQueueThatHasFailedCannotBeConnectedTo) {
  Layout quick;
  quick.settings.connect_timeout = 200ms;
  Nic nic = gpu().make_nic(quick.settings);
  Queue failed = nic.create_queue();
  Queue late = nic.create_queue();
  failed.send(Span());
  ASSERT_EQ(failed.wait_all(), Status::not_connected);
  EXPECT_THAT([&] { late.connect(failed.address()); }, is_refused_with("no answer"));
}

}  // namespace
}  // namespace wv::test
