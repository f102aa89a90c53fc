// How regions come to be mapped and are given up, on the emulated GPU.
#include <atomic>
#include <bit>
#include <chrono>
#include <deque>
#include <future>

#include "api/fixture.hpp"
#include "api/state.hpp"
#include "base/local_socket.hpp"
#include "link/local_socket.hpp"
#include "local/mapped_suite.hpp"
#include "local/mappings.hpp"
#include "local/messages.hpp"

namespace wv::test {

std::unique_ptr<Gpu> open_gpu() { return std::make_unique<EmulatedGpu>(); }

// tests/api runs these on the local path.
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Transfers);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Statuses);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Visibility);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Batches);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Streams);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Triggers);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Reductions);

namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

INSTANTIATE_TEST_SUITE_P(Emulated, Mapped,
                         testing::Values(Place{"device", kBlock, MemoryKind::gpu, true}),
                         testing::PrintToStringParamName());

class Mapping : public ApiTest {
 protected:
  EmulatedGpu& emulated() { return dynamic_cast<EmulatedGpu&>(gpu()); }

  static Layout on_local() {
    Layout layout{.memory = MemoryKind::gpu};
    layout.settings.path = Path::local;
    return layout;
  }

  /// Returns the bytes that went through the NIC, for an operation of one packet. On a busy
  /// machine that may be sent more than once.
  std::uint64_t post(Side& side, const Operation& operation) {
    const QueueCounters before = side.queue.counters();
    EXPECT_TRUE(no(run(gpu(), kThread, {Script(side.queue).post(operation).wait()})));
    const QueueCounters after = side.queue.counters();
    const std::uint64_t sends = 1 + after.retransmitted_packets - before.retransmitted_packets;
    return (after.bytes_sent - before.bytes_sent) / sends;
  }
};

TEST_F(Mapping, ThatFailsFallsBackToTheNicAndSaysWhy) {
  emulated().map_by([](const cuda::Allocation&) -> cuda::Mapping { throw Error("no way"); });
  Pair pair(gpu(), on_local());
  EXPECT_EQ(post(pair.a, op::write(pair.a.peer.target, pair.a.source.span(0, 999))), 999U);
  EXPECT_EQ(pair.a.queue.why_not_mapped(pair.a.peer.target), "no way");
  pair.b.expect(0, 999, pair.a.seed, 0, "the write");
  EXPECT_TRUE(no(pair.differences()));
}

TEST_F(Mapping, IsNotMadeOfHostMemoryOrOnRoce) {
  Layout on_host = on_local();
  on_host.memory = MemoryKind::pinned;
  Pair pair(gpu(), on_local(), on_host);
  EXPECT_EQ(post(pair.a, op::write(pair.a.peer.target, pair.a.source.span(0, 99))), 99U);
  EXPECT_THAT(pair.a.queue.why_not_mapped(pair.a.peer.target), HasSubstr("host memory"));
  Pair on_roce(gpu(), {.memory = MemoryKind::gpu});
  EXPECT_THAT(on_roce.a.queue.why_not_mapped(on_roce.a.peer.target), HasSubstr("local path"));
}

TEST_F(Mapping, AtAnotherAddressAndWithoutAtomicsLeavesOnlyThoseToTheNic) {
  Pair pair(gpu(), on_local());
  Side& a = pair.a;
  const Span alias = pair.b.source.span();
  emulated().map_by([&](const cuda::Allocation& allocation) {
    const bool is_target = allocation.base == a.peer.target.address();
    return cuda::Mapping{is_target ? alias.address() : allocation.base, true, false};
  });
  EXPECT_EQ(post(a, op::write(a.peer.target.subspan(16), a.source.span(0, 16),
                              then_set(a.peer.signal(0), 4))),
            0U);
  EXPECT_EQ(alias.data<Word>()[2], pattern_word(a.seed, 0));
  EXPECT_EQ(a.queue.counters().packets_sent, 0U);
  post(a, op::signal(then_add(a.peer.signal(0), 1)));
  EXPECT_GT(a.queue.counters().packets_sent, 0U);
  EXPECT_EQ(pair.b.signal_value(0), 5U);
}

TEST_F(Mapping, ThatTheDriverHoldsUpStopsNeitherTrafficNorDeregistration) {
  std::atomic<bool> holds = false;
  std::promise<void> entered;
  std::promise<void> released;
  emulated().map_by([&](const cuda::Allocation& allocation) {
    if (holds) {
      entered.set_value();
      released.get_future().wait();
    }
    return cuda::Mapping{allocation.base};
  });
  Pair pair(gpu(), on_local());
  Side& a = pair.a;
  a.queue.device();
  holds = true;
  std::future<Region> late = std::async(std::launch::async, [&] {
    return pair.b.nic.register_memory(pair.b.target.span().data(), 8);
  });
  entered.get_future().wait();
  pair.b.source = {};
  EXPECT_THAT(a.queue.why_not_mapped(a.peer.source), HasSubstr("deregistered"));
  EXPECT_EQ(post(a, op::write(a.peer.target, a.source.span(0, 99))), 0U);
  released.set_value();
  const Region region = late.get();
  EXPECT_TRUE(eventually([&] { return a.queue.why_not_mapped(region.remote()).empty(); }));
}

TEST_F(Mapping, IsGivenUpOnlyOnceAKernelThatIsInsideHasLeft) {
  Pair pair(gpu(), on_local());
  const auto queue = std::bit_cast<detail::QueueHandle>(pair.a.queue.device());
  const detail::Descriptor write =
      detail::Draft::plan(op::write(pair.a.peer.target, pair.a.source.span()));
  detail::Passage inside(detail::Solo{});
  ASSERT_TRUE(inside.enter(queue, write, 0));
  std::future<void> destroyed = std::async(std::launch::async, [&] { pair.b.target = {}; });
  EXPECT_TRUE(eventually([&] {
    detail::Passage later(detail::Solo{});
    const bool admitted = later.enter(queue, write, 0);
    later.leave();
    return !admitted;
  }));
  EXPECT_EQ(destroyed.wait_for(50ms), std::future_status::timeout);
  inside.leave();
  EXPECT_EQ(destroyed.wait_for(patience() / 2), std::future_status::ready);
}

TEST_F(Mapping, OfAPeerWhoseGpuIsStalledHoldsUpDeregistrationOnlyUntilTheDeadline) {
  Layout impatient = on_local();
  impatient.settings.timeout = 50ms;
  Pair pair(gpu(), on_local(), impatient);
  pair.a.queue.device();
  set_gpu_stalled(true);
  const auto start = std::chrono::steady_clock::now();
  pair.b.target = {};
  EXPECT_GE(std::chrono::steady_clock::now() - start, impatient.settings.timeout);
  set_gpu_stalled(false);
  EXPECT_TRUE(eventually([&] { return !pair.a.queue.why_not_mapped(pair.a.peer.source).empty(); }));
}

TEST_F(Mapping, EndsAtBothEndsWhenAQueueFails) {
  Pair pair(gpu(), on_local());
  auto& [a, b] = pair;
  a.queue.device();
  b.queue.device();
  EXPECT_EQ(b.queue.wait(b.queue.fetch_add({}, b.peer.target.subspan(4), 1)), Status::misaligned);
  for (Side* side : {&a, &b}) {
    EXPECT_TRUE(eventually([&] {
      return side->queue.why_not_mapped(side->peer.target).find("failed") != std::string::npos;
    }));
  }
  Script script(b.queue);
  script.post(op::write(b.peer.target, b.source.span(0, 99))).wait().gives(Status::misaligned);
  EXPECT_TRUE(no(run(gpu(), kThread, {script})));
  EXPECT_TRUE(no(pair.differences()));
}

TEST_F(Mapping, IsNotMadeOfAnOfferThatIsHeardAsTheQueueCloses) {
  Pair pair(gpu(), on_local());
  api::NicState nic(on_local().settings, emulated().platform(), "");
  gpu::Runtime& runtime = nic.bind(0).runtime();
  const local::GpuWords words(dynamic_cast<nic::LanePath&>(nic.path()).lane(0));
  const auto queue = nic.path().create_queue({});
  local::Link link(nic.settings(), runtime, words, *queue, {});
  link.dial(pair.b.queue.address());
  ASSERT_TRUE(link::readable_by(link.socket(), std::chrono::steady_clock::now() + patience()));
  link.close();
  local::Mappings mappings(nic.platform(), 0);
  if (const auto offer = link.receive()) link.take_up(*offer, mappings);
  EXPECT_THAT(link.why_not_mapped(pair.a.peer.target), HasSubstr("closed"));
}

TEST_F(Mapping, OfALaterQueueDoesNotServeAKernelThatOutlivesItsOwn) {
  Pair pair(gpu(), on_local());
  auto& [a, b] = pair;
  const DeviceQueue old = a.queue.device();
  a.queue = a.nic.create_queue();
  b.queue = b.nic.create_queue();
  a.connect(b.card());
  b.connect(a.card());
  a.queue.device();
  const Ticket ticket = old.write(Thread{}, a.peer.target, a.source.span(0, 99));
  EXPECT_EQ(old.wait(Thread{}, ticket), Status::closed);
  EXPECT_TRUE(no(pair.differences()));
}

TEST_F(Mapping, CoversEveryRegionUpToTheLimitAndNoMore) {
  Pair pair(gpu(), on_local());
  Side& a = pair.a;
  std::deque<Region> regions;
  const auto add = [&] {
    return regions.emplace_back(pair.b.nic.register_memory(pair.b.target.span().data(), 64))
        .remote();
  };
  while (regions.size() < detail::kMaxMappedRegions - 3) add();  // A side has three.
  a.queue.device();
  for (const Region& region : regions) {
    EXPECT_TRUE(eventually([&] { return a.queue.why_not_mapped(region.remote()).empty(); }));
  }
  const RemoteSpan extra = add();
  EXPECT_THAT(a.queue.why_not_mapped(extra), HasSubstr("first 128"));
  EXPECT_EQ(post(a, op::write(extra, a.source.span(0, 64))), 64U);
  regions.pop_front();
  EXPECT_EQ(post(a, op::write(add(), a.source.span(0, 64))), 0U);
}

TEST_F(Mapping, IsOfferedOnlyToWhoeverKnowsTheQueuesToken) {
  Pair pair(gpu(), on_local());
  const Address address = pair.b.queue.address();
  const auto first_notice = [&](std::uint32_t token) {
    const base::FileDescriptor socket =
        base::connect_locally(local::socket_name(address.roce().ip, address.roce().port));
    local::Notice notice{.kind = local::Notice::Kind::withdrawal};
    EXPECT_TRUE(local::tell(socket.get(), local::Greeting{address.roce().queue_number, token}) &&
                link::readable_by(socket.get(), std::chrono::steady_clock::now() + patience()) &&
                local::hear(socket.get(), notice));
    return notice.kind;
  };
  EXPECT_EQ(first_notice(address.extension().token), local::Notice::Kind::offer);
  EXPECT_EQ(first_notice(address.extension().token + 1), local::Notice::Kind::welcome);
}

TEST_F(Mapping, IsMadeOnceAndUndoneOnlyOnRequest) {
  int open = 0;
  emulated().map_by([&](const cuda::Allocation& /*allocation*/) {
    ++open;
    return cuda::Mapping{.hold = {nullptr, [&](void* /*nothing*/) { --open; }}};
  });
  local::Mappings mappings(*emulated().platform(), 0);
  const cuda::Allocation huge{.size = std::uint64_t{9} << 30};
  auto first = mappings.map(huge, false);
  EXPECT_EQ(mappings.map(huge, false), first);
  mappings.unmap_unused();
  first.reset();
  EXPECT_EQ(open, 1);
  EXPECT_THAT([&] { mappings.map({.handle = {std::byte{1}}}, false); }, is_refused_with("8 GiB"));
  mappings.unmap_unused();
  EXPECT_EQ(open, 0);
}

}  // namespace
}  // namespace wv::test
