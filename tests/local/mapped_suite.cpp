#include "local/mapped_suite.hpp"

#include <gmock/gmock.h>

#include <chrono>
#include <vector>

#include "warpverbs/stream.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

Script flood_script(Side& side) {
  Script script(side.queue);
  for (int i = 0; i < 200; ++i) script.post(op::write(side.peer.target, side.source.span())).wait();
  // If it is that quick, it waits to be told that the region has gone.
  script.wait(side.signal(0), 1).post(op::write(side.peer.target, side.source.span())).wait();
  return script;
}

std::uint64_t bytes_through_nic(const Side& side) { return side.queue.counters().bytes_sent; }

}  // namespace

Flood::Flood(Gpu& gpu, const Shape& shape, Side& side)
    : side_(side), kernel_(gpu, shape, {flood_script(side)}) {}

bool Flood::has_landed() const {
  return eventually([&] { return kernel_.has_begun(3); });
}

void Flood::expect_failure(Status status) {
  EXPECT_THAT(kernel_.finish(), HasSubstr(to_string(status)));
  EXPECT_EQ(side_.queue.status(), status);
}

void deregister_under_flood(Gpu& gpu, Side& side, const std::function<void()>& settle) {
  const Span target = side.target.span();
  CudaStream stream = gpu.make_stream();
  side.target = {};
  gpu.add_one(stream, target, target);  // A write that came after this would undo it.
  gpu.finish(stream);
  side.queue.wait(side.queue.signal(then_set(side.peer.signal(0), 1)));
  settle();
  std::vector<Word> words(target.size() / 8);
  gpu.download(reinterpret_cast<std::byte*>(words.data()), target.data(), target.size());
  std::size_t undone = 0;
  for (std::size_t i = 0; i < words.size(); ++i) {
    undone += words[i] != pattern_word(side.peer.seed, i) + 1 ? 1 : 0;
  }
  EXPECT_EQ(undone, 0U);
}

namespace {

TEST_P(Mapped, OperationsOfAnySizeAndAlignmentNeedNoNic) {
  Pair pair(gpu(), layout());
  Side& a = pair.a;
  Script script(a.queue);
  std::size_t at = 0;
  Word signals = 0;
  for (const std::size_t size : {1, 7, 8, 9, 16, 63, 257, 1001, 4096}) {
    for (const auto& [from, shift] : {std::pair(0, 0), {3, 3}, {4, 8}, {1, 8}, {8, 13}}) {
      at = (at + 32) / 16 * 16 + shift;
      const Extras done = then_add(a.peer.signal(0), 1);
      script.post(op::write(a.peer.target.subspan(at), a.source.span(from, size), done));
      script.post(op::read(a.target.span(at, size), a.peer.source.subspan(from, size), done));
      pair.b.expect(at, size, a.seed, from, "a write");
      a.expect(at, size, pair.b.seed, from, "a read");
      at += size;
      signals += 2;
    }
  }
  at = (at + 32) / 16 * 16;
  const RemoteSpan word = a.peer.target.subspan(at, 8);
  script.post(op::fetch_add({}, word, 5));
  script.post(op::compare_swap(a.target.span(at + 1, 8), word, kPoisonWord + 5, 77));
  a.expect_word(at + 1, kPoisonWord + 5, "the old value");
  pair.b.expect_word(at, 77, "the word");
  script.post(op::signal(then_set(a.peer.signal(1), 9))).wait().wait_all();
  EXPECT_TRUE(runs({script}));
  EXPECT_TRUE(no(pair.differences()));
  EXPECT_EQ(pair.b.signal_value(0), signals);
  EXPECT_EQ(pair.b.signal_value(1), 9U);
  EXPECT_EQ(a.queue.counters().packets_sent, 0U);
  EXPECT_EQ(a.queue.why_not_mapped(a.peer.target), "");
}

TEST_P(Mapped, ABatchKeepsItsOrderAndNeedsNoNic) {
  Pair pair(gpu(), layout());
  Side& a = pair.a;
  std::vector<Slot> slots;
  std::size_t at = 0;
  Word added = 0;
  for (std::uint32_t i = 0; i < 200; ++i) {
    if (i % 41 == 40) continue;
    const std::size_t size = 1 + pattern_word(5, i) % (i % 3 == 0 ? 900 : 100);
    if (i % 37 == 36) at -= 150;  // Over those before it.
    const bool adds = i >= 50 && i < 120;
    const Extras extras = adds       ? then_add(a.peer.signal(0), 2)
                          : i >= 150 ? then_set(a.peer.signal(1), i)
                                     : Extras();
    const RemoteSpan to = a.peer.target.subspan(at);
    slots.insert(
        slots.begin(),
        {i, i % 4 == 0 ? op::write_inline(to, a.inline_source(shape().poster) + i, size, extras)
                       : op::write(to, a.source.span(i, size), extras)});
    pair.b.expect(at, size, a.seed, i, "slot " + std::to_string(i));
    at += size;
    added += adds ? 2 : 0;
  }
  Script script(a.queue);
  script.batch(Action::batch, 200, slots).batch(Action::parallel_batch, 200, slots).wait();
  EXPECT_TRUE(runs({script}));
  EXPECT_TRUE(no(pair.differences()));
  EXPECT_EQ(pair.b.signal_value(0), 2 * added);
  EXPECT_EQ(pair.b.signal_value(1), 199U);
  EXPECT_EQ(a.queue.counters().packets_sent, 0U);
}

TEST_P(Mapped, AWriteStaysBehindWhatTheNicHasNotFinishedAndThenGoesDirectlyAgain) {
  Pair pair(gpu(), layout());
  auto& [a, b] = pair;
  Script held(a.queue);
  held.post(op::send(a.source.span(0, 100)));
  held.post(op::write(a.peer.target, a.source.span(1, 50), then_add(a.peer.signal(0), 1)));
  EXPECT_TRUE(runs({held.add({.action = Action::poll_once}).gives(Status::pending)}));
  EXPECT_EQ(b.signal_value(0), 0U);
  b.queue.receive(b.target.span(0, 100));
  EXPECT_TRUE(runs({Script(a.queue).wait_all()}));
  b.expect(0, 100, a.seed, 0, "the send");
  b.expect(0, 50, a.seed, 1, "the write over it");

  const std::uint64_t before = bytes_through_nic(a);
  EXPECT_TRUE(runs(
      {Script(a.queue).post(op::write(a.peer.target.subspan(200), a.source.span(0, 50))).wait()}));
  b.expect(200, 50, a.seed, 0, "the last write");
  EXPECT_EQ(bytes_through_nic(a), before);
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Mapped, ALoneWordNeedsNoNicButStaysBehindIt) {
  Pair pair(gpu(), layout());
  auto& [a, b] = pair;
  const auto word = [&](std::size_t to, std::size_t from) {
    pair.b.expect(to, 8, pair.a.seed, from, "a word");
    return op::write_inline(pair.a.peer.target.subspan(to),
                            pair.a.inline_source(shape().poster) + from, 8);
  };
  EXPECT_TRUE(
      runs({Script(a.queue).post(word(200, 8)).post(word(208, 3)).post(word(221, 16)).wait()}));
  EXPECT_EQ(a.queue.counters().packets_sent, 0U);

  b.expect(0, 100, a.seed, 0, "the send");
  EXPECT_TRUE(runs({Script(a.queue).post(op::send(a.source.span(0, 100))).post(word(16, 40))}));
  b.queue.receive(b.target.span(0, 100));
  EXPECT_TRUE(runs({Script(a.queue).wait_all()}));
  const std::uint64_t before = bytes_through_nic(a);
  EXPECT_TRUE(runs({Script(a.queue).post(word(304, 24)).wait()}));
  EXPECT_EQ(bytes_through_nic(a), before);
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Mapped, AddsOfAKernelAndOfTheNicOnOneWordAllCount) {
  constexpr Word kEach = 1500;
  Pair pair(gpu(), layout());
  Side& a = pair.a;
  const Operation add = op::signal(then_add(a.peer.signal(0), 1));
  Script script(a.queue);
  for (Word i = 0; i < kEach; ++i) script.post(add);
  Running kernel(gpu(), shape(), {script, Script(pair.b.queue).wait(pair.b.signal(0), 2 * kEach)});
  for (Word i = 0; i < kEach; ++i) a.queue.post(add);
  EXPECT_EQ(a.queue.wait_all(), Status::ok);
  EXPECT_TRUE(no(kernel.finish()));
  EXPECT_EQ(pair.b.signal_value(0), 2 * kEach);
}

TEST_P(Mapped, ARegionIsMappedWhenItsRegistrationReturnsAndRefusedOnceDestroyed) {
  Pair pair(gpu(), layout());
  auto& [a, b] = pair;
  EXPECT_THAT(a.queue.why_not_mapped(a.peer.target), HasSubstr("Queue::device"));
  a.queue.device();
  Region late = b.nic.register_memory(b.target.span().data() + 100, 1000);
  const Region source = a.nic.register_memory(a.source.span().data() + 7, 1000);
  const RemoteSpan remote = late.remote();
  EXPECT_EQ(a.queue.why_not_mapped(remote), "");
  // The region's destructor would wait for a lone word that had not counted itself out.
  const Operation word = op::write_inline(remote.subspan(404), a.inline_source(shape().poster), 8);
  EXPECT_TRUE(
      runs({Script(a.queue).post(op::write(remote, source.span(0, 300))).post(word).wait()}));
  b.expect(504, 8, a.seed, 0, "the word");
  b.expect(100, 300, a.seed, 7, "the write");
  EXPECT_EQ(bytes_through_nic(a), 0U);

  late = {};
  EXPECT_THAT(a.queue.why_not_mapped(remote), HasSubstr("deregistered"));
  Script script(a.queue);
  script.post(op::write(remote, source.span())).wait().gives(Status::remote_access_error);
  EXPECT_TRUE(runs({script}));
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Mapped, RightsDomainsAndLocalKeysAreChecked) {
  Pair pair(gpu(), layout());
  auto& [a, b] = pair;
  std::byte* bytes = b.target.span().data();
  const Region readable = b.nic.register_memory(bytes, 64, Access::remote_read);
  const Region writable = b.nic.register_memory(bytes, 64, Access::remote_write);
  const Region foreign = b.nic.register_memory(bytes, 64, Access::all, b.nic.create_domain());
  const Region constant = a.nic.register_memory(a.target.span().data(), 64, Access::none);
  const Span source = a.source.span(0, 16);
  const Span past_own(constant.span().address() + 56, 16, constant.span().key(), MemoryKind::gpu);
  const Span wrong_key(source.address(), 16, source.key() ^ 0x100'0000, MemoryKind::gpu);
  const std::byte* word = a.inline_source(shape().poster);
  const RemoteSpan past_theirs(writable.remote().address() + 64, 8, writable.remote().key());
  const std::vector<std::pair<Operation, Status>> cases = {
      {op::write_inline(readable.remote(), word, 8), Status::remote_access_error},
      {op::write_inline(past_theirs, word, 8), Status::remote_access_error},
      {op::write(readable.remote(), source), Status::remote_access_error},
      {op::read(a.target.span(), writable.remote()), Status::remote_access_error},
      {op::signal(then_add(writable.remote_signal(0), 1)), Status::remote_access_error},
      {op::write(foreign.remote(), source), Status::remote_access_error},
      {op::read(constant.span(), readable.remote()), Status::local_access_error},
      {op::write(writable.remote(), past_own), Status::local_access_error},
      {op::write(writable.remote(), wrong_key), Status::local_access_error}};
  for (const auto& [bad, status] : cases) {
    Script script(a.queue);
    script.post(bad).wait().gives(status);
    // A failed queue lets not even a lone word through.
    script.post(op::write_inline(writable.remote(), word, 8)).gives(status).wait().gives(status);
    EXPECT_TRUE(runs({script}));
    a.queue = a.nic.create_queue();
    b.queue = b.nic.create_queue();
    a.connect(b.card());
    b.connect(a.card());
  }
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Mapped, NoWriteLandsAfterARegionIsDestroyedUnderTraffic) {
  Layout large = layout();
  large.size = shape().poster == Poster::thread ? 4096 : 1U << 20;
  Pair pair(gpu(), large);
  Flood flood(gpu(), shape(), pair.a);
  ASSERT_TRUE(flood.has_landed());
  deregister_under_flood(gpu(), pair.b, [&] { flood.expect_failure(Status::remote_access_error); });
}

TEST_P(Mapped, LongStepsOfAStreamNeedNoNicAndStopBehindAFailedWait) {
  constexpr std::size_t kSize = 300'001;
  Layout large = layout();
  large.size = 4 * kSize;
  Pair pair(gpu(), large);
  auto& [a, b] = pair;
  CudaStream stream = gpu().make_stream();
  Sequence steps(a.nic);
  steps.write(a.queue, a.peer.target.subspan(3), a.source.span(19, kSize),
              then_add(a.peer.signal(0), 1));
  steps.write(a.queue, a.peer.target.subspan(9), a.source.span(0, 20'000));
  steps.read(a.queue, a.target.span(1, kSize), a.peer.source.subspan(6, kSize)).wait_sources();
  steps.enqueue(stream);
  gpu().finish(stream);
  b.expect(3, kSize, a.seed, 19, "the long write");
  b.expect(9, 20'000, a.seed, 0, "the write over it");
  a.expect(1, kSize, b.seed, 6, "the read");
  EXPECT_EQ(a.queue.counters().packets_sent, 0U);

  Sequence stopped(a.nic);
  stopped.wait(a.queue, a.signal(0), 1, 1ms);
  stopped.write(a.queue, a.peer.target.subspan(2 * kSize), a.source.span(0, kSize),
                then_add(a.peer.signal(0), 1));
  stopped.enqueue(stream);
  gpu().finish(stream);
  EXPECT_EQ(a.queue.status(), Status::stream_timeout);
  EXPECT_EQ(b.signal_value(0), 1U);
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Mapped, ALongStepGoesThroughTheNicWhileThatHoldsAnEarlierOne) {
  constexpr std::size_t kSize = 300'003;
  Layout large = layout();
  large.size = 1U << 20;
  Pair pair(gpu(), large);
  auto& [a, b] = pair;
  CudaStream stream = gpu().make_stream();
  a.queue.on(stream).send(a.source.span(0, 100));
  a.queue.on(stream).write(a.peer.target, a.source.span(5, kSize), then_add(a.peer.signal(0), 1));
  gpu().finish(stream);
  EXPECT_EQ(b.signal_value(0), 0U);
  b.queue.receive(b.target.span(0, 100));
  EXPECT_EQ(b.queue.wait(b.signal(0), 1), Status::ok);
  b.expect(0, kSize, a.seed, 5, "the write over the send");
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Mapped, AStreamCopiesOutAWriteOfUpTo256KiBThatHasToWaitForTheNic) {
  constexpr std::size_t kSize = 200'000;
  Pair pair(gpu(), layout());
  auto& [a, b] = pair;
  const Span source = a.source.span(0, kSize);
  CudaStream stream = gpu().make_stream();
  // The fence keeps the NIC from reading the source early.
  a.queue.on(stream).send(a.source.span(0, 100));
  a.queue.on(stream).read(a.target.span(0, 8), a.peer.source.subspan(0, 8));
  a.queue.on(stream).signal(then_add(a.peer.signal(0), 1) | fenced());
  a.queue.on(stream).write(a.peer.target, source, then_add(a.peer.signal(0), 1));
  gpu().add_one(stream, source, source);
  gpu().finish(stream);
  b.queue.receive(b.target.span(0, 100));
  EXPECT_EQ(b.queue.wait(b.signal(0), 2), Status::ok);
  b.expect(0, kSize, a.seed, 0, "the write");
  EXPECT_TRUE(no(b.differences()));
}

}  // namespace
}  // namespace wv::test
