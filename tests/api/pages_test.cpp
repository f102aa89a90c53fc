// Paged transfers, from a CPU thread and on the emulated GPU's streams.
#include "warpverbs/pages.hpp"

#include <algorithm>
#include <deque>
#include <future>
#include <numeric>
#include <random>
#include <tuple>

#include "api/fixture.hpp"
#include "warpverbs/stream.hpp"

namespace wv::test {
namespace {

/// Not a multiple of any size that pages are cut at.
constexpr std::uint64_t kPageSize = 9000;
constexpr std::size_t kPagesInRegion = 200;
constexpr std::size_t kPagesMoved = 150;

/// Whether it goes on a stream, and the path.
class Pages : public ApiTest, public testing::WithParamInterface<std::tuple<bool, Path>> {
 protected:
  void SetUp() override {
    ApiTest::SetUp();
    Layout layout{.memory = MemoryKind::gpu, .size = kPagesInRegion * kPageSize};
    layout.settings.path = std::get<Path>(GetParam());
    layout.settings.lanes = 2;
    pair_.emplace(gpu(), layout);
    for (const std::uint32_t depth : {3, 16, 1024}) {
      queues_.push_back(&links_.emplace_back(*pair_, QueueOptions{.depth = depth}).a);
    }
    stream_ = gpu().make_stream();
  }

  template <class Index>
  Index* shuffled(unsigned seed) {
    auto* pages = reinterpret_cast<Index*>(
        gpu().allocate(MemoryKind::pinned, kPagesInRegion * sizeof(Index)));
    std::iota(pages, pages + kPagesInRegion, 0);
    std::shuffle(pages, pages + kPagesInRegion, std::mt19937(seed));
    return pages;
  }

  /// Returns once the signal has landed too.
  template <class AnyOperation>
  Status transfer(const AnyOperation& operation) {
    const QueueGroup group(queues_);
    if (!on_stream()) return group.transfer(operation);
    group.transfer(stream_, operation);
    queues_.front()->on(stream_).wait_all();
    gpu().finish(stream_);
    Status worst = Status::ok;
    for (const Queue* queue : queues_) {
      if (worst == Status::ok || worst == Status::stream_aborted) worst = queue->status();
    }
    return worst;
  }

  static bool on_stream() { return std::get<bool>(GetParam()); }
  Side& a() { return pair_->a; }
  Side& b() { return pair_->b; }

  std::optional<Pair> pair_;
  std::deque<Queues> links_;
  std::vector<Queue*> queues_;
  CudaStream stream_ = nullptr;
};

TEST_P(Pages, APushAndAPullMoveExactlyTheirPagesAndSignalOnce) {
  const auto* to = shuffled<std::int32_t>(1);
  const auto* from = shuffled<std::int64_t>(2);
  const Extras signal = then_add(a().peer.signal(0), 1);
  EXPECT_EQ(transfer(op::write_pages(a().peer.target, {to, kPagesMoved}, a().source.span(),
                                     {from, kPagesMoved}, kPageSize, signal)),
            Status::ok);
  EXPECT_EQ(transfer(op::read_pages(a().target.span(), {to, kPagesMoved}, a().peer.source,
                                    {from, kPagesMoved}, kPageSize, signal)),
            Status::ok);
  for (std::size_t i = 0; i < kPagesMoved; ++i) {
    b().expect(to[i] * kPageSize, kPageSize, a().seed, from[i] * kPageSize, "a pushed page");
    a().expect(to[i] * kPageSize, kPageSize, b().seed, from[i] * kPageSize, "a pulled page");
  }
  EXPECT_TRUE(no(pair_->differences()));
  EXPECT_EQ(b().signal_value(0), 2);
}

TEST_P(Pages, AWholeWriteAndAWholeReadAreSharedOut) {
  constexpr std::size_t kSize = 700'001;
  const Extras signal = then_add(a().peer.signal(0), 1);
  EXPECT_EQ(transfer(op::write(a().peer.target.subspan(5), a().source.span(3, kSize), signal)),
            Status::ok);
  EXPECT_EQ(transfer(op::read(a().target.span(), a().peer.source.subspan(7, kSize), signal)),
            Status::ok);
  EXPECT_EQ(transfer(op::write(a().peer.target, a().source.span(0, 0), signal)), Status::ok);
  b().expect(5, kSize, a().seed, 3, "the write");
  a().expect(0, kSize, b().seed, 7, "the read");
  EXPECT_TRUE(no(pair_->differences()));
  EXPECT_EQ(b().signal_value(0), 3);
  const QueueGroup group(queues_);
  EXPECT_EQ(group.transfer(op::send(a().source.span())), Status::invalid_argument);
  EXPECT_EQ(group.transfer(op::write(a().peer.target.subspan(1), a().source.span())),
            Status::out_of_range);
}

TEST_P(Pages, TheOtherEndWaitsForThemOnItsStream) {
  std::vector<Queue*> theirs;
  for (Queues& link : links_) theirs.push_back(&link.b);
  CudaStream stream = gpu().make_stream();
  QueueGroup(queues_).prepare();
  QueueGroup(theirs).wait(stream, b().signal(0), 1);
  auto sending = std::async([&] {
    return transfer(op::write(a().peer.target, a().source.span(), then_set(a().peer.signal(0), 1)));
  });
  gpu().finish(stream);
  b().expect(0, kPagesInRegion * kPageSize, a().seed, 0, "the write");
  EXPECT_TRUE(no(b().differences()));
  EXPECT_EQ(sending.get(), Status::ok);
}

TEST_P(Pages, AnIndexWhoseOffsetWrapsRoundSendsNoSignal) {
  auto* pages = shuffled<std::int64_t>(3);
  pages[kPagesMoved / 2] = std::int64_t{1} << 61;
  EXPECT_EQ(
      transfer(op::write_pages(a().peer.target, {pages, kPagesMoved}, a().source.span(),
                               {pages, kPagesMoved}, kPageSize, then_add(a().peer.signal(0), 1))),
      Status::out_of_range);
  EXPECT_EQ(b().signal_value(0), 0);
  EXPECT_EQ(queues_.front()->status() == Status::ok, !on_stream());
}

INSTANTIATE_TEST_SUITE_P(Emulated, Pages,
                         testing::Combine(testing::Bool(),
                                          testing::Values(Path::roce, Path::local)));

using QueueGroups = ApiTest;

TEST_F(QueueGroups, RefuseWhatTheyCannotMove) {
  Pair pair(gpu(), {.memory = MemoryKind::gpu});
  using List = std::vector<Queue*>;
  EXPECT_THAT([] { QueueGroup{List()}; }, is_refused_with("1 to 16"));
  EXPECT_THAT([&] { QueueGroup{List(17, &pair.a.queue)}; }, is_refused_with("1 to 16"));
  EXPECT_THAT(([&] {
                QueueGroup{List{&pair.a.queue, &pair.b.queue}};
              }),
              is_refused_with("one NIC"));

  const QueueGroup group(List{&pair.a.queue});
  const std::int64_t first = 0;
  const auto push = [&](std::uint64_t to_count, std::uint64_t from_count, std::uint64_t size) {
    return op::write_pages(pair.a.peer.target, {&first, to_count}, pair.a.source.span(),
                           {&first, from_count}, size);
  };
  EXPECT_EQ(group.transfer(push(1, 0, 8)), Status::invalid_argument);
  EXPECT_EQ(group.transfer(push(1, 1, 0)), Status::invalid_argument);
  EXPECT_EQ(group.transfer(push(kMaxPages + 1, kMaxPages + 1, 8)), Status::too_large);
  EXPECT_EQ(group.transfer(push(1, 1, kMaxMessageSize + 1)), Status::too_large);
  EXPECT_THAT([&] { group.transfer(gpu().make_stream(), push(1, 1, 8)); },
              is_refused_with("GPU or pinned"));
  EXPECT_EQ(group.transfer(push(1, 1, 8)), Status::ok);
}

}  // namespace
}  // namespace wv::test
