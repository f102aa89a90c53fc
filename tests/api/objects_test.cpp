// Making, connecting, protecting and destroying NICs, regions and queues.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "api/fixture.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;

using Protection = ApiTest;

TEST_F(Protection, EachRightAllowsOnlyItsOwnOperations) {
  for (const MemoryKind memory : {MemoryKind::host, MemoryKind::gpu}) {
    Pair pair(gpu(), {.memory = memory});
    Side& a = pair.a;
    std::size_t at = 0;
    for (const Access granted :
         {Access::none, Access::remote_write, Access::remote_read, Access::remote_atomic}) {
      const Region region =
          pair.b.nic.register_memory(pair.b.target.span(at, 8).data(), 8, granted);
      const RemoteSpan far = region.remote();
      for (const auto& [operation, needed] :
           {std::pair(op::write(far, a.source.span(0, 8)), Access::remote_write),
            std::pair(op::read(a.target.span(), far), Access::remote_read),
            std::pair(op::fetch_add({}, far, 1), Access::remote_atomic),
            std::pair(op::signal(then_add(RemoteSignal(far), 2)), Access::remote_atomic)}) {
        EXPECT_EQ(Queues(pair).run(operation),
                  needed == granted ? Status::ok : Status::remote_access_error)
            << "granted " << static_cast<int>(granted) << ", needed " << static_cast<int>(needed);
      }
      if (granted == Access::remote_write) pair.b.expect(at, 8, a.seed, 0, "the write");
      if (granted == Access::remote_atomic) pair.b.expect_word(at, kPoisonWord + 3, "the word");
      at += 64;
    }
    EXPECT_TRUE(no(pair.differences()));
  }
}

TEST_F(Protection, ALocalTargetNeedsTheRightToBeWrittenAndASourceNeedsNone) {
  Pair pair(gpu(), {});
  Side& a = pair.a;
  const Region locked = a.nic.register_memory(a.target.span().data(), 64, Access::none);
  EXPECT_EQ(Queues(pair).run(op::write(a.peer.target, locked.span())), Status::ok);
  EXPECT_EQ(Queues(pair).run(op::read(locked.span(), a.peer.source.subspan(0, 8))),
            Status::local_access_error);
  EXPECT_EQ(Queues(pair).run(op::fetch_add(locked.span(), a.peer.source, 0)),
            Status::local_access_error);
  const ReceiveTicket ticket = a.queue.receive(locked.span());
  EXPECT_EQ(pair.b.queue.wait(pair.b.queue.send(pair.b.source.span(0, 8))),
            Status::remote_operation_error);
  EXPECT_EQ(a.queue.wait(ticket).status, Status::local_access_error);
  EXPECT_TRUE(no(pair.differences()));
}

TEST_F(Protection, AQueueReachesOnlyTheRegionsOfItsDomain) {
  Pair pair(gpu(), {.memory = MemoryKind::gpu});
  Side& a = pair.a;
  const ProtectionDomain far_domain = pair.b.nic.create_domain();
  const Region far =
      pair.b.nic.register_memory(pair.b.target.span(64, 64).data(), 64, Access::all, far_domain);
  const Span data = a.source.span(0, 64);
  const QueueOptions inside{.domain = far_domain};
  EXPECT_EQ(Queues(pair).run(op::write(far.remote(), data)), Status::remote_access_error);
  EXPECT_EQ(Queues(pair, {}, inside).run(op::write(a.peer.target, data)),
            Status::remote_access_error);
  for (const Shape& shape : {kCpu, kThread}) {
    Queues queues(pair, {.domain = a.nic.create_domain()});
    Script script(queues.a);
    script.post(op::write(a.peer.target, data)).wait().gives(Status::local_access_error);
    EXPECT_TRUE(no(run(gpu(), shape, {script})));
  }
  EXPECT_TRUE(no(pair.differences()));

  EXPECT_EQ(Queues(pair, {}, inside).run(op::write(far.remote(), data)), Status::ok);
  pair.b.expect(64, 64, a.seed, 0, "the write inside the domain");
  EXPECT_TRUE(no(pair.differences()));
}

TEST_F(Protection, KeysQueueNumbersAndFirstSequenceNumbersFollowNoPattern) {
  constexpr std::size_t kCount = 24;
  std::vector<std::uint32_t> keys;
  std::vector<std::uint32_t> numbers;
  std::vector<std::uint32_t> sequence_numbers;
  for (int i = 0; i < 2; ++i) {  // A second NIC must not repeat the first.
    Nic nic = gpu().make_nic(test_settings());
    for (std::size_t j = 0; j < kCount / 2; ++j) {
      keys.push_back(nic.register_memory(&j, sizeof j).remote().key());
      const Address address = nic.create_queue().address();
      numbers.push_back(address.roce().queue_number);
      sequence_numbers.push_back(address.roce().first_psn);
    }
  }
  for (const std::vector<std::uint32_t>& values : {keys, numbers, sequence_numbers}) {
    std::set<std::uint32_t> steps;
    for (std::size_t i = 1; i < kCount; ++i) steps.insert(values[i] - values[i - 1]);
    EXPECT_GE(steps.size(), kCount - 4) << testing::PrintToString(values);
    EXPECT_GT(std::ranges::max(values) - std::ranges::min(values), 1U << 21);
  }
}

using Limits = ApiTest;

TEST_F(Limits, OfAnOperationAreRefusedAtThePost) {
  Pair pair(gpu(), {});
  Side& a = pair.a;
  const RemoteSpan far = a.peer.target;
  const Span byte = a.source.span(0, 1);
  const Span huge(byte.address(), kMaxMessageSize + 1, byte.key(), MemoryKind::host);
  const Extras ready = then_add(a.peer.signal(0), 1);
  for (const auto& [operation, status] :
       {std::pair(op::send(huge), Status::too_large),
        std::pair(op::write_inline(far, nullptr, 1), Status::out_of_range),
        // NOLINTNEXTLINE(misc-redundant-expression): two signals are the mistake under test.
        std::pair(op::write(far, byte, ready | ready), Status::invalid_argument),
        std::pair(op::signal(fenced()), Status::invalid_argument),
        std::pair(op::signal(then_set(RemoteSignal(far.subspan(4)), 1)), Status::misaligned),
        std::pair(op::fetch_add(a.target.span(0, 4), far, 1), Status::out_of_range)}) {
    EXPECT_EQ(Queues(pair).a.post(operation).status, status);
  }
  const std::vector<Span> too_many(kMaxSegments + 1, byte);
  EXPECT_EQ(Queues(pair).a.write(far, too_many).status, Status::too_large);
  EXPECT_EQ(Queues(pair).a.receive(too_many).status, Status::too_large);
  EXPECT_TRUE(no(pair.differences()));
}

TEST_F(Limits, ASignalMustBeAnAlignedWordThatTheWaiterCanReach) {
  Pair pair(gpu(), {});
  Side& a = pair.a;
  const DeviceQueue device = a.queue.device();
  EXPECT_EQ(a.queue.wait(a.signals.signal(4), 1), Status::misaligned);
  EXPECT_EQ(a.queue.wait(Signal(), 1), Status::out_of_range);
  EXPECT_EQ(device.wait(Thread{}, a.signals.signal(4), 1), Status::misaligned);
  EXPECT_EQ(device.wait(Thread{}, a.signal(0), 1), Status::invalid_argument);
  EXPECT_EQ(a.queue.status(), Status::ok);
}

TEST_F(Limits, APostToAFullReceiveQueueGivesUp) {
  Pair pair(gpu(), {.memory = MemoryKind::gpu});
  for (const Shape& shape : {kCpu, kThread}) {
    Queues queues(pair, {.receive_depth = 1, .timeout = 20ms});
    Script script(queues.a);
    script.receive(pair.a.target.span()).receive(pair.a.target.span()).gives(Status::queue_stuck);
    EXPECT_TRUE(no(run(gpu(), shape, {script})));
    EXPECT_EQ(queues.a.wait_reports().at(0).kind, WaitKind::room);
    EXPECT_TRUE(eventually([&] { return queues.a.status() == Status::queue_stuck; }));
  }
}

TEST_F(Limits, OfQueuesAndRegionsAreRefusedWithTheRemedy) {
  Nic nic(test_settings());
  EXPECT_THAT([&] { nic.create_queue({.depth = 0}); }, is_refused_with("use 1 to 65536"));
  EXPECT_THAT([&] { nic.create_queue({.receive_depth = kMaxQueueDepth + 1}); },
              is_refused_with("receive_depth"));
  EXPECT_THAT([&] { nic.create_queue({.timeout = 0s}); }, is_refused_with("1 ms or more"));
  EXPECT_THAT([&] { nic.create_queue({.domain = {9}}); }, is_refused_with("create_domain"));

  constexpr std::size_t kSize = 1U << 16;
  void* page = mmap(nullptr, kSize, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_EQ(nic.register_memory(page, kSize, Access::remote_read).span().size(), kSize);
  EXPECT_THAT([&] { nic.register_memory(page, kSize); }, is_refused_with("read-only"));
  EXPECT_THAT([&] { nic.register_memory(page, ~std::uint64_t{0}); }, is_refused_with("cannot"));
  EXPECT_THAT([&] { nic.register_memory(nullptr, kSize); }, is_refused_with("cannot register"));
  munmap(page, kSize);
}

using Lifetimes = ApiTest;

TEST_F(Lifetimes, DefaultAndMovedFromObjectsAreClosed) {
  Pair pair(gpu(), {});
  Side& a = pair.a;
  Queue moved = std::move(a.queue);
  Queue empty;
  // NOLINTBEGIN(*-use-after-move, *.Move): that is the behaviour under test.
  for (Queue* queue : {&a.queue, &empty}) {
    EXPECT_EQ(queue->status(), Status::closed);
    EXPECT_EQ(queue->wait(queue->send(Span())), Status::closed);
    EXPECT_EQ(queue->poll(queue->receive(Span())).status, Status::closed);
    EXPECT_EQ(queue->wait(a.signal(0), 0), Status::closed);
    EXPECT_EQ(queue->wait_all(), Status::closed);
    EXPECT_THAT([&] { queue->device(); }, is_refused_with("Nic::create_queue"));
  }
  const Region source = std::move(a.source);
  EXPECT_EQ(a.source.span().size() + Region().remote().size(), 0U);
  const Nic nic = std::move(a.nic);
  EXPECT_THAT([&] { a.nic.create_queue(); }, is_refused_with("moved from"));
  // NOLINTEND(*-use-after-move, *.Move)
  EXPECT_EQ(moved.wait(moved.write(a.peer.target, source.span(0, 8))), Status::ok);
  EXPECT_EQ(moved.wait(Ticket()), Status::ok);

  const DeviceQueue none;
  EXPECT_EQ(none.send(Thread{}, {}).status, Status::closed);
  EXPECT_EQ(none.reserve(Thread{}, 1).commit(Thread{}).status, Status::closed);
  EXPECT_EQ(none.wait_all(Thread{}), Status::closed);
}

TEST_F(Lifetimes, RegionsAndQueuesOutliveTheirNic) {
  Pair pair(gpu(), {.memory = MemoryKind::gpu});
  Side& a = pair.a;
  a.nic = pair.b.nic = gpu().make_nic(test_settings());
  EXPECT_EQ(a.queue.wait(a.queue.write(a.peer.target, a.source.span(0, 9000))), Status::ok);
  pair.b.expect(0, 9000, a.seed, 0, "the write");
  EXPECT_TRUE(no(pair.differences()));
}

TEST_F(Lifetimes, ADestroyedQueueFinishesItsLastOperations) {
  for (const Shape& shape : {kCpu, kThread}) {
    Pair pair(gpu(), {.memory = MemoryKind::gpu});
    Side& a = pair.a;
    Script script(a.queue);
    script.post(op::write(a.peer.target, a.source.span(0, 200'000)));
    script.post(op::write(a.peer.target.subspan(200'000), a.source.span(200'000, 1000)));
    EXPECT_TRUE(no(run(gpu(), shape, {script})));
    a.queue = {};
    pair.b.expect(0, 201'000, a.seed, 0, "the writes");
    EXPECT_TRUE(no(pair.differences()));
  }
}

TEST_F(Lifetimes, AQueueDestroyedAsSoonAsItSeesASignalStillAcknowledges) {
  Pair pair(gpu(), {});
  for (std::uint64_t round = 1; round <= 20; ++round) {
    Queues queues(pair);
    const Ticket ticket = queues.a.signal(then_set(pair.a.peer.signal(0), round));
    ASSERT_EQ(queues.b.wait(pair.b.signal(0), round), Status::ok);
    queues.b = {};
    ASSERT_EQ(queues.a.wait(ticket), Status::ok);
  }
}

TEST_F(Lifetimes, AKernelThatOutlivesItsQueueFindsItClosed) {
  Pair pair(gpu(), {.memory = MemoryKind::gpu});
  const DeviceQueue device = pair.a.queue.device();
  auto waiter =
      std::async(std::launch::async, [&] { return device.wait(Thread{}, pair.a.signal(0), 1); });
  pair.a.queue = {};
  EXPECT_EQ(waiter.get(), Status::closed);
}

TEST_F(Lifetimes, NothingTouchesARegionOnceItIsDeregistered) {
  for (const MemoryKind memory : {MemoryKind::host, MemoryKind::gpu}) {
    Pair pair(gpu(), {}, {.memory = memory});
    Side& a = pair.a;
    auto writer = std::async(std::launch::async, [&] {
      Status status = Status::ok;
      eventually([&] {
        for (int i = 0; i < 8; ++i) a.queue.write(a.peer.target, a.source.span());
        return (status = a.queue.wait_all()) != Status::ok;
      });
      return status;
    });
    ASSERT_TRUE(eventually([&] { return pair.b.queue.counters().packets_received > 100; }));
    const Span span = pair.b.target.span();
    pair.b.target = {};
    fill_on_cpu(span.data(), span.size(), kPoison);
    EXPECT_EQ(writer.get(), Status::remote_access_error);
    pair.b.target = pair.b.nic.register_memory(span.data(), span.size());
    EXPECT_TRUE(no(pair.differences()));
  }
}

TEST_F(Lifetimes, DeregistrationCancelsTheJobsOfAGpuThatNeverComes) {
  Layout impatient{.memory = MemoryKind::gpu};
  impatient.settings.timeout = 50ms;
  Pair pair(gpu(), {}, impatient);
  Side& a = pair.a;
  a.queue = a.nic.create_queue({.peer_timeout = 300ms});
  pair.b.queue = pair.b.nic.create_queue();
  connect(a.queue, pair.b.queue);
  set_gpu_stalled(true);
  const Ticket ticket = a.queue.write(a.peer.target, a.source.span(0, 4000));
  ASSERT_TRUE(eventually([&] { return pair.b.nic.counters().gpu_jobs > 0; }));
  const Span span = pair.b.target.span();
  pair.b.target = {};
  set_gpu_stalled(false);
  EXPECT_NE(a.queue.wait(ticket), Status::ok);

  // Jobs run in order, so the cancelled ones are behind this signal.
  EXPECT_EQ(Queues(pair).run(op::signal(then_add(a.peer.signal(0), 1))), Status::ok);
  pair.b.target = pair.b.nic.register_memory(span.data(), span.size());
  EXPECT_TRUE(no(pair.differences()));
}

TEST_F(Lifetimes, TheLanesOfAClosedNicServeLaterOnes) {
  Side keeps_the_gpu_open(gpu(), {.memory = MemoryKind::gpu}, 3);
  Layout layout{.memory = MemoryKind::gpu, .size = 8192};
  layout.settings.lanes = 4;
  for (std::uint32_t used = 0; used <= kMaxLanesPerGpu; used += 2 * layout.settings.lanes) {
    Pair pair(gpu(), layout);
    Script script(pair.a.queue);
    script.post(op::write(pair.a.peer.target, pair.a.source.span(used, 100 + used))).wait();
    ASSERT_TRUE(no(run(gpu(), kThread, {script})));
    pair.b.expect(0, 100 + used, pair.a.seed, used, "the write");
    EXPECT_TRUE(no(pair.differences()));
  }
}

using Connecting = ApiTest;

TEST_F(Connecting, ANicTakesTheNextPortAndSaysWhenThereIsNone) {
  Settings settings = test_settings();
  settings.lanes = 2;  // Lanes share a port, which must not let another NIC in.
  const Nic first(settings);
  const std::uint16_t port = first.info().port;
  settings.ports.first = port;
  EXPECT_GT(Nic(settings).info().port, port);
  settings.ports.last = port;
  EXPECT_THAT([&] { Nic{settings}; }, is_refused_with("WARPVERBS_PORTS"));
  EXPECT_THAT([&] { Nic{settings}; }, is_refused_with(std::to_string(port)));
}

TEST_F(Connecting, ReceivesMayComeFirstButOperationsMayNot) {
  Side a(gpu(), {}, 1);
  Side b(gpu(), {}, 2);
  Queue early = a.nic.create_queue();
  EXPECT_EQ(early.status(), Status::not_connected);
  EXPECT_EQ(early.wait(early.send(Span())), Status::not_connected);

  const ReceiveTicket ticket = b.queue.receive(b.target.span());
  a.connect(b.card());
  a.queue.send(a.source.span(0, 77));
  EXPECT_TRUE(eventually([&] { return b.nic.counters().unknown_queue_packets > 0; }));
  b.connect(a.card());
  EXPECT_EQ(b.queue.wait(ticket).size, 77U);
}

TEST_F(Connecting, ToAQueueThatIsGoneNamesThePortsAndLeavesTheQueueUsable) {
  Settings settings = test_settings();
  settings.connect_timeout = 1s;
  Nic nic(settings);
  Nic other(test_settings());
  const Address gone = other.create_queue().address();
  Queue queue = nic.create_queue();
  EXPECT_THAT([&] { queue.connect(gone); }, is_refused_with("open UDP ports 21000-24000"));
  EXPECT_EQ(queue.status(), Status::not_connected);
}

TEST_F(Connecting, TwiceOrToATakenQueueIsRefused) {
  Pair pair(gpu(), {});
  Side& a = pair.a;
  EXPECT_THAT([&] { a.connect(pair.b.card()); }, is_refused_with("already connected to 127."));
  EXPECT_THAT([&] { a.nic.create_queue().connect(pair.b.queue.address()); },
              is_refused_with("each queue has one peer"));
  EXPECT_EQ(a.queue.wait(a.queue.write(a.peer.target, Span())), Status::ok);
}

TEST_F(Connecting, ToAForeignPeerWithALargerMtuIsRefused) {
  Settings settings = test_settings();
  settings.mtu = 1024;
  Nic nic(settings);
  RoceEndpoint foreign = nic.create_queue().address().roce();
  foreign.mtu = 4096;
  EXPECT_THAT([&] { nic.create_queue().connect(Address(foreign)); },
              is_refused_with("MTU of 4096: this end allows 1024"));
}

}  // namespace
}  // namespace wv::test
