// Operations in stream order. Both sides are in one process, each with a stream of its own.
#include <gmock/gmock.h>

#include <array>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "support/conformance.hpp"
#include "support/pattern.hpp"
#include "warpverbs/error.hpp"
#include "warpverbs/stream.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// A connected pair whose streams are drained before their memory and queues go.
class StreamPair : public Pair {
 public:
  StreamPair(Gpu& gpu, const Layout& layout)
      : Pair(gpu, layout), first(gpu.make_stream()), second(gpu.make_stream()), gpu_(gpu) {
    a.queue.device();
    b.queue.device();
  }
  StreamPair(const StreamPair&) = delete;
  StreamPair& operator=(const StreamPair&) = delete;
  ~StreamPair() { EXPECT_NO_THROW(drain()); }

  void drain() {
    gpu_.finish(first);
    gpu_.finish(second);
  }

  /// Drains the streams, and says what is wrong with the queues or the targets.
  std::string trouble() {
    drain();
    for (const Side* side : {&a, &b}) {
      if (side->queue.status() != Status::ok) return describe(side->queue.status());
    }
    return differences();
  }

  /// One more connection between the two NICs.
  std::pair<Queue, Queue> connect_again() {
    std::pair queues(a.nic.create_queue(), b.nic.create_queue());
    queues.first.connect(queues.second.address());
    queues.second.connect(queues.first.address());
    queues.first.device();
    queues.second.device();
    return queues;
  }

  CudaStream first;
  CudaStream second;

 private:
  Gpu& gpu_;
};

template <class T>
T* pinned(Gpu& gpu) {
  return std::construct_at(reinterpret_cast<T*>(gpu.allocate(MemoryKind::pinned, sizeof(T))));
}

Layout with_gpu_signals(Layout layout) {
  layout.signal_memory = MemoryKind::gpu;
  return layout;
}

TEST_P(Streams, EveryOperationMovesExactlyItsBytes) {
  Layout roomy = layout();
  roomy.size = 4U << 20;
  StreamPair pair(gpu(), roomy);
  Side& a = pair.a;
  Side& b = pair.b;
  const StreamQueue out = a.queue.on(pair.first);
  const StreamQueue in = b.queue.on(pair.second);
  std::size_t at = 0;
  for (const std::size_t size : {0, 1, 8, 64, 65, 96, 4096, 4097, 70'001, 300'003}) {
    const std::size_t from = size % 13;
    const auto next = [&](Side& side, const Side& source, const char* what) {
      side.expect(at, size, source.seed, from, what);
      return std::exchange(at, at + size + size % 3 * 8 + 16);
    };
    out.write(a.peer.target.subspan(next(b, a, "a write")), a.source.span(from, size));
    out.read(a.target.span(next(a, b, "a read"), size), a.peer.source.subspan(from, size));
    in.receive(b.target.span(next(b, a, "a send"), size));
    out.send(a.source.span(from, size));
    if (size > kMaxInlineSize) continue;
    const std::byte* bytes = a.inline_source(Poster::cpu) + from;
    out.write_inline(a.peer.target.subspan(next(b, a, "an inline write")), bytes, size);
    in.receive(b.target.span(next(b, a, "an inline send"), size));
    out.send_inline(bytes, size);
  }
  at = (at + 7) / 8 * 8;
  out.fetch_add(a.target.span(at, 8), a.peer.target.subspan(at), 5);
  out.compare_swap(a.target.span(at + 8, 8), a.peer.target.subspan(at), kPoisonWord + 5, 77);
  a.expect_word(at, kPoisonWord, "the result of the fetch-add");
  a.expect_word(at + 8, kPoisonWord + 5, "the result of the compare-swap");
  b.expect_word(at, 77, "the word of the atomics");
  out.signal(then_set(a.peer.signal(0), 9));
  out.wait_all();
  in.wait_receives();
  in.wait(b.signal(0), 9);
  EXPECT_TRUE(no(pair.trouble()));
}

TEST_P(Streams, AReceiveReportsWhatItBrought) {
  StreamPair pair(gpu(), layout());
  auto* tickets = pinned<std::array<ReceiveTicket, 2>>(gpu());
  auto* results = pinned<std::array<Received, 2>>(gpu());
  Sequence(pair.b.nic)
      .receive(pair.b.queue, pair.b.target.span(0, 1000), &tickets->front())
      .receive(pair.b.queue, {}, &tickets->back())
      .wait(pair.b.queue, &tickets->front(), &results->front())
      .wait(pair.b.queue, &tickets->back(), &results->back())
      .enqueue(pair.second);
  Sequence(pair.a.nic)
      .send(pair.a.queue, pair.a.source.span(0, 300))
      .write(pair.a.queue, pair.a.peer.target.subspan(1000), pair.a.source.span(0, 9000),
             with_immediate(42))
      .wait_all(pair.a.queue)
      .enqueue(pair.first);
  pair.b.expect(0, 300, pair.a.seed, 0, "the send");
  pair.b.expect(1000, 9000, pair.a.seed, 0, "the write");
  ASSERT_TRUE(no(pair.trouble()));
  EXPECT_THAT(results->front(), testing::FieldsAre(Status::ok, false, false, 0, 300));
  EXPECT_THAT(results->back(), testing::FieldsAre(Status::ok, true, true, 42, 9000));
}

TEST_P(Streams, AWaitHoldsTheStreamAndNotTheHost) {
  StreamPair pair(gpu(), layout());
  const Region flag = pair.a.nic.register_memory(pinned<Word>(gpu()), 8);
  const StreamQueue queue = pair.a.queue.on(pair.first);
  Sequence(pair.a.nic).set(flag.signal(0), 1).enqueue(pair.first);
  queue.wait(pair.a.signal(0), 1);
  queue.write(pair.a.peer.target, pair.a.source.span(0, 100));
  queue.wait_all();

  ASSERT_EQ(pair.a.queue.wait(flag.signal(0), 1), Status::ok);
  ASSERT_TRUE(eventually([&] { return !pair.a.queue.wait_reports().empty(); }));
  EXPECT_EQ(pair.a.queue.counters().bytes_sent, 0);
  ASSERT_EQ(pair.b.queue.wait(pair.b.queue.signal(then_set(pair.b.peer.signal(0), 1))), Status::ok);
  pair.b.expect(0, 100, pair.a.seed, 0, "the write");
  EXPECT_TRUE(no(pair.trouble()));
}

TEST_P(Streams, OneSequenceStartsABatchOnManyQueuesInOrder) {
  Layout shallow = with_gpu_signals(layout());
  shallow.settings.lanes = 2;
  shallow.options.depth = 5;
  StreamPair pair(gpu(), shallow);
  std::vector<std::pair<Queue, Queue>> more(13);
  for (auto& queues : more) queues = pair.connect_again();

  // Each range is written three times, and only the last may show.
  Sequence batch(pair.a.nic);
  constexpr std::size_t kRange = 16'000;
  for (const std::size_t from : {100, 50, 0}) {
    for (std::size_t i = 0; i <= more.size(); ++i) {
      const std::size_t size = i % 2 == 0 ? 40 : kRange - i;
      batch.write(i < more.size() ? more[i].first : pair.a.queue,
                  pair.a.peer.target.subspan(i * kRange), pair.a.source.span(from + i, size),
                  then_add(pair.a.peer.signal(0), 1));
      if (from == 0) pair.b.expect(i * kRange, size, pair.a.seed, i, "a write");
    }
  }
  for (auto& queues : more) batch.wait_all(queues.first);
  batch.wait_all(pair.a.queue).enqueue(pair.first);
  pair.b.queue.on(pair.second).consume(pair.b.signal(0), 3 * (more.size() + 1) - 2);
  ASSERT_TRUE(no(pair.trouble()));
  EXPECT_EQ(pair.b.signal_value(0), 2);
}

/// In each step both sides add one to what they last got and send that on, so a stale or early word
/// shows in the final count. Two inboxes take turns: the peer is at most one step ahead.
class Relay {
 public:
  Relay(Gpu& gpu, Side& side, Queue& queue, std::size_t size, std::size_t number)
      : gpu_(gpu), outbox_(side.source.span(2 * number * size, size)) {
    for (const std::size_t turn : {0, 1}) {
      inboxes_.push_back(side.target.span((2 * number + turn) * size, size));
      exchanges_.emplace_back(side.nic)
          .write(queue, side.peer.target.subspan((2 * number + 1 - turn) * size), outbox_,
                 then_add(side.peer.signal(number), 1))
          .consume(queue, side.signal(number))
          .wait_sources();
    }
  }

  void two_steps(CudaStream stream) {
    for (const std::size_t turn : {0, 1}) {
      gpu_.add_one(stream, outbox_, inboxes_[turn]);
      exchanges_[turn].enqueue(stream);
    }
  }

  testing::AssertionResult has_counted(std::uint64_t steps) const {
    std::vector<Word> words(inboxes_[0].size() / 8);
    gpu_.download(reinterpret_cast<std::byte*>(words.data()), inboxes_[0].data(), 8 * words.size());
    for (const Word word : words) {
      if (word - kPoisonWord != steps) {
        return testing::AssertionFailure() << "a word counts " << word - kPoisonWord << " steps";
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  Gpu& gpu_;
  Span outbox_;
  std::vector<Span> inboxes_;
  std::vector<Sequence> exchanges_;
};

Layout relay_layout(Layout layout) {
  if (layout.memory == MemoryKind::host) layout.memory = MemoryKind::pinned;
  layout.size = 1U << 20;
  return with_gpu_signals(layout);
}

TEST_P(Streams, AGraphReplaysAnyNumberOfTimes) {
  for (const std::size_t size : {64, 3000, 65'536, 400'000}) {
    StreamPair pair(gpu(), relay_layout(layout()));
    Relay a(gpu(), pair.a, pair.a.queue, size, 0);
    Relay b(gpu(), pair.b, pair.b.queue, size, 0);
    const auto first = gpu().capture(pair.first, [&] { a.two_steps(pair.first); });
    const auto second = gpu().capture(pair.second, [&] { b.two_steps(pair.second); });
    pair.drain();
    ASSERT_EQ(pair.a.queue.counters().bytes_sent, 0) << "capturing ran the steps";
    const std::uint64_t replays = size <= 3000 ? 25 : 4;
    for (std::uint64_t i = 0; i < replays; ++i) {
      first();
      second();
    }
    pair.drain();
    ASSERT_EQ(pair.a.queue.status(), Status::ok);
    EXPECT_TRUE(a.has_counted(2 * replays)) << size << " bytes";
    EXPECT_TRUE(b.has_counted(2 * replays)) << size << " bytes";
  }
}

TEST_P(Streams, SeveralStreamsShareAQueue) {
  StreamPair pair(gpu(), relay_layout(layout()));
  const std::array streams{pair.first, pair.second, gpu().make_stream(), gpu().make_stream()};
  std::vector<Relay> relays;
  for (std::size_t i = 0; i < streams.size(); ++i) {
    Side& side = i % 2 == 0 ? pair.a : pair.b;
    relays.emplace_back(gpu(), side, side.queue, 8192, i / 2);
  }
  for (int round = 0; round < 10; ++round) {
    for (std::size_t i = 0; i < streams.size(); ++i) relays[i].two_steps(streams.at(i));
  }
  for (CudaStream stream : streams) gpu().finish(stream);
  ASSERT_EQ(pair.a.queue.status(), Status::ok);
  for (const Relay& relay : relays) EXPECT_TRUE(relay.has_counted(20));
}

TEST_P(Streams, AMissedDeadlineFailsTheSequencesQueuesAndReleasesTheStream) {
  StreamPair pair(gpu(), layout());
  auto [other, others_peer] = pair.connect_again();
  auto [late, lates_peer] = pair.connect_again();
  Sequence sequence(pair.a.nic);
  sequence.wait(pair.a.queue, pair.a.signal(0), 1, 5ms);
  for (int i = 0; i < 100; ++i) {
    sequence.write(i < 90 ? other : late, pair.a.peer.target, pair.a.source.span(0, 8));
    if (i == 89) sequence.wait_all(other);
  }
  sequence.enqueue(pair.first);
  const StreamQueue queue = pair.a.queue.on(pair.first);
  queue.write(pair.a.peer.target, pair.a.source.span(0, 8));
  queue.wait(pair.a.signal(0), 1, 24h);
  pair.drain();
  EXPECT_EQ(pair.a.queue.status(), Status::stream_timeout);
  EXPECT_EQ(other.status(), Status::stream_aborted);
  EXPECT_EQ(late.status(), Status::stream_aborted);
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Streams, AMissedDeadlineAlsoFailsTheQueuesOfEarlierLaunches) {
  StreamPair pair(gpu(), layout());
  std::vector<decltype(pair.connect_again())> others;
  Sequence sequence(pair.a.nic);
  for (int i = 0; i < 26; ++i) {
    auto& [queue, peer] = others.emplace_back(pair.connect_again());
    sequence.wait_all(queue);
  }
  sequence.wait(pair.a.queue, pair.a.signal(0), 1, 5ms).enqueue(pair.first);
  pair.drain();
  for (const auto& [queue, peer] : others) EXPECT_EQ(queue.status(), Status::stream_aborted);
}

TEST_P(Streams, ADeadPeerReleasesTheStream) {
  Layout impatient = layout();
  impatient.options.peer_timeout = 200ms;
  StreamPair pair(gpu(), impatient);
  pair.b.queue = {};
  for (int i = 0; i < 20; ++i) pair.a.queue.on(pair.first).wait(pair.a.signal(0), 1, 24h);
  pair.drain();
  EXPECT_EQ(pair.a.queue.status(), Status::peer_dead);
}

TEST_P(Streams, ABadStepIsRefusedWhenItIsRecorded) {
  StreamPair pair(gpu(), layout());
  Side& a = pair.a;
  std::array<Word, 64> plain{};
  const Region host = a.nic.register_memory(plain.data(), sizeof plain);
  const Region flag = a.nic.register_memory(pinned<Word>(gpu()), 8);
  ReceiveTicket on_stack;
  Queue empty;
  Sequence sequence(a.nic);
  const auto refuses = [](const char* cause, const std::function<void()>& step) {
    EXPECT_THAT(step, ThrowsMessage<Error>(HasSubstr(cause)));
  };
  refuses("out_of_range",
          [&] { sequence.write(a.queue, a.peer.target.subspan(0, 8), a.source.span(0, 9)); });
  refuses("too_large", [&] { sequence.post(a.queue, op::send_inline(plain.data(), 257)); });
  refuses("out_of_range", [&] { sequence.receive(a.queue, host.span(0, 513)); });
  refuses("misaligned", [&] { sequence.wait(a.queue, a.signals.signal(4), 1); });
  refuses("out_of_range", [&] { sequence.set(Signal(), 1); });
  refuses("ordinary host memory", [&] { sequence.wait(a.queue, host.signal(0), 1); });
  refuses("consume only", [&] { sequence.consume(a.queue, flag.signal(0)); });
  refuses("GPU or pinned", [&] { sequence.receive(a.queue, {}, &on_stack); });
  refuses("GPU or pinned", [&] { sequence.wait(a.queue, nullptr); });
  refuses("empty or moved from", [&] { empty.on(pair.first); });
  sequence.enqueue(pair.first);
  EXPECT_TRUE(no(pair.trouble()));
  EXPECT_EQ(a.queue.counters().packets_sent, 0);

  for (std::uint32_t i = 0; i < kMaxSequenceSteps; ++i) sequence.set(flag.signal(0), i);
  refuses("at most 65536 steps", [&] { sequence.set(flag.signal(0), 0); });
}

}  // namespace
}  // namespace wv::test
