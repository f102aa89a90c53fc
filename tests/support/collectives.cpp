// Barriers and all-reduces. The ranks are in one process, each with a stream of its own.
#include "warpverbs/collectives.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <optional>
#include <thread>
#include <vector>

#include "support/conformance.hpp"
#include "support/reduce_loop.hpp"
#include "world/ranks.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;
using detail::Word;
using testing::AnyOf;
using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::size_t kWords = kMaxReduceSize / sizeof(Word);

struct Rank {
  int number = 0;
  std::optional<Collectives> collectives;
  CudaStream stream = nullptr;
  Word* from = nullptr;  ///< Pinned, as is `to`, which has a guard word after it.
  Word* to = nullptr;
};

class Ranks {
 public:
  Ranks(Gpu& gpu, int size, const CollectiveOptions& options = {.timeout = patience()})
      : all(static_cast<std::size_t>(size)), gpu_(gpu) {
    if (size == 1) worlds.emplace_back(options_for(0, 1, 0));
    if (size > 1) worlds = make_worlds(size);
    for (World& world : worlds) {
      world.nic() = gpu.make_nic(test_settings());
      of(world) = {world.rank(), {}, gpu.make_stream(), words(kWords), words(kWords + 1)};
    }
    renew([&](int /*rank*/) { return options; });
  }
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks() { EXPECT_NO_THROW(finish()); }

  void renew(const std::function<CollectiveOptions(int)>& options) {
    for (Rank& rank : all) rank.collectives.reset();
    on_every_rank(
        worlds, [&](World& world) { of(world).collectives.emplace(world, options(world.rank())); });
  }

  /// Drains the streams, and gives the status of each rank that is left.
  std::vector<Status> finish() {
    std::vector<Status> statuses;
    for (const Rank& rank : all) {
      gpu_.finish(rank.stream);
      if (rank.collectives) statuses.push_back(rank.collectives->status());
    }
    // Closing waits for the news of a failure to arrive, which is slow if the peer has just gone.
    if (statuses != std::vector(statuses.size(), Status::ok)) std::this_thread::sleep_for(30ms);
    return statuses;
  }

  Word* words(std::size_t count, MemoryKind kind = MemoryKind::pinned) {
    return reinterpret_cast<Word*>(gpu_.allocate(kind, count * sizeof(Word)));
  }
  Rank& of(const World& world) { return all[static_cast<std::size_t>(world.rank())]; }

  std::vector<World> worlds;
  std::vector<Rank> all;

 private:
  Gpu& gpu_;
};

/// Whole numbers of either sign, so that every order of summing gives the same.
template <class T>
T input(int rank, std::size_t index) {
  const auto value = static_cast<std::int64_t>((index * 7 + 3) * (rank * 5U + 2) % 101) - 50;
  return static_cast<T>(sizeof(T) == 8 ? value * (std::int64_t{1} << 33) : value);
}

template <class T>
std::vector<T> expected(int size, std::size_t count, Reduction reduction) {
  std::vector<T> results;
  for (std::size_t index = 0; index < count; ++index) {
    T result = input<T>(0, index);
    for (int rank = 1; rank < size; ++rank) {
      const T value = input<T>(rank, index);
      if (reduction == Reduction::sum) result += value;
      if (reduction == Reduction::min) result = std::min(result, value);
      if (reduction == Reduction::max) result = std::max(result, value);
    }
    results.push_back(result);
  }
  return results;
}

template <class T>
void check_type(Ranks& ranks, std::size_t count) {
  for (const Reduction reduction : {Reduction::sum, Reduction::min, Reduction::max}) {
    for (Rank& rank : ranks.all) {
      T* from = reinterpret_cast<T*>(rank.from);
      T* to = reinterpret_cast<T*>(rank.to);
      for (std::size_t i = 0; i < count; ++i) from[i] = input<T>(rank.number, i);
      to[count] = 77;
      rank.collectives->all_reduce(rank.stream, to, from, count, reduction);
    }
    ASSERT_THAT(ranks.finish(), Each(Status::ok));
    std::vector<T> wanted = expected<T>(static_cast<int>(ranks.all.size()), count, reduction);
    wanted.push_back(77);
    for (const Rank& rank : ranks.all) {
      EXPECT_EQ(std::memcmp(rank.to, wanted.data(), wanted.size() * sizeof(T)), 0)
          << count << " of type " << static_cast<int>(detail::element_of<T>()) << ", reduction "
          << static_cast<int>(reduction) << ", rank " << rank.number;
    }
  }
}

TEST_P(Reductions, EveryTypeReductionAndSizeGivesTheSerialResult) {
  Ranks ranks(gpu(), GetParam());
  for (const std::size_t bytes : {0U, 8U, 72U, kMaxReduceSize}) {
    check_type<std::int32_t>(ranks, bytes / 4);
    check_type<std::uint32_t>(ranks, bytes / 8);
    check_type<float>(ranks, bytes / 4);
    check_type<std::int64_t>(ranks, bytes / 8);
    check_type<std::uint64_t>(ranks, bytes / 8);
    check_type<double>(ranks, bytes / 8);
    if (HasFailure()) return;
  }
}

TEST_P(Reductions, RoundingZerosAndNansGiveEveryRankTheSameBits) {
  Ranks ranks(gpu(), GetParam());
  for (const Reduction reduction : {Reduction::sum, Reduction::min, Reduction::max}) {
    for (Rank& rank : ranks.all) {
      auto* values = reinterpret_cast<double*>(rank.to);
      for (int i = 0; i < 64; ++i)
        values[i] = std::sin(i + rank.number) * std::exp(rank.number * i % 9);
      values[0] = rank.number % 2 == 0 ? 0.0 : -0.0;
      values[1] = std::bit_cast<double>(0x7ff8'0000'0000'0001U + static_cast<Word>(rank.number));
      if (rank.number == GetParam() - 1) values[2] = std::numeric_limits<double>::quiet_NaN();
      rank.collectives->all_reduce(rank.stream, values, values, 64, reduction);
    }
    ASSERT_THAT(ranks.finish(), Each(Status::ok));
    EXPECT_TRUE(std::isnan(reinterpret_cast<double*>(ranks.all[0].to)[2]));
    for (const Rank& rank : ranks.all) EXPECT_EQ(std::memcmp(rank.to, ranks.all[0].to, 512), 0);
  }
}

TEST_P(Reductions, AGraphReplaysAmongKernelsThatUseTheHandle) {
  constexpr int kReplays = 41;
  constexpr int kRounds = 3;
  Ranks ranks(gpu(), GetParam());
  std::vector<std::function<void()>> graphs;
  std::vector<ReduceLoop> loops;
  for (Rank& rank : ranks.all) {
    Word* values = ranks.words(kWords, MemoryKind::gpu);
    const Span span(reinterpret_cast<Word>(values), kMaxReduceSize, 0, MemoryKind::gpu);
    loops.push_back({rank.collectives->device(), values, kWords, kRounds,
                     reinterpret_cast<Status*>(rank.from)});
    graphs.push_back(gpu().capture(rank.stream, [&] {
      gpu().add_one(rank.stream, span, span);
      rank.collectives->all_reduce(rank.stream, values, values, kWords, Reduction::sum);
      rank.collectives->barrier(rank.stream);
      rank.collectives->all_reduce(rank.stream, rank.to, values, kWords, Reduction::max);
    }));
  }
  const auto size = static_cast<Word>(GetParam());
  Word wanted = 0;
  for (int replay = 0; replay < kReplays; ++replay) {
    for (std::size_t i = 0; replay % 20 == 10 && i < size; ++i) {
      gpu().start(ranks.all[i].stream, (i + replay / 20U) % 2 == 0 ? kBlock : kThread, loops[i]);
    }
    for (int round = 0; replay % 20 == 10 && round < kRounds; ++round) wanted *= size;
    for (const auto& graph : graphs) graph();
    wanted = (wanted + 1) * size;
  }
  ASSERT_THAT(ranks.finish(), Each(Status::ok));
  for (const Rank& rank : ranks.all) {
    EXPECT_EQ(*reinterpret_cast<Status*>(rank.from), Status::ok);
    EXPECT_THAT(std::vector(rank.to, rank.to + kWords), Each(wanted));
  }
}

TEST_P(Reductions, ABarrierHoldsEveryStreamUntilTheLastArrivesAndNeverTheHost) {
  Ranks ranks(gpu(), GetParam());
  const auto arrive = [&](Rank& rank) {
    const Span word(reinterpret_cast<Word>(rank.to), 8, 0, MemoryKind::pinned);
    rank.collectives->barrier(rank.stream);
    gpu().add_one(rank.stream, word, word);
  };
  for (Rank& rank : std::span(ranks.all).subspan(1)) arrive(rank);
  std::this_thread::sleep_for(20ms);
  for (const Rank& rank : ranks.all) EXPECT_EQ(*rank.to, 0U);
  arrive(ranks.all[0]);
  EXPECT_THAT(ranks.finish(), Each(Status::ok));
  for (const Rank& rank : ranks.all) EXPECT_EQ(*rank.to, 1U);
}

TEST_P(Reductions, CpuThreadsTakePartBesideStreams) {
  Ranks ranks(gpu(), GetParam());
  ranks.renew([](int rank) {
    return CollectiveOptions{rank == 1 ? MemoryKind::gpu : MemoryKind::host, patience()};
  });
  on_every_rank(ranks.worlds, [&](World& world) {
    Rank& rank = ranks.of(world);
    for (std::size_t i = 0; i < kWords; ++i) rank.from[i] = input<Word>(rank.number, i);
    Collectives& collectives = *rank.collectives;
    for (const std::size_t count : {1UL, 32UL, 33UL, 100UL, kWords}) {
      if (rank.number == 1) {
        collectives.all_reduce(rank.stream, rank.to, rank.from, count, Reduction::sum);
        collectives.barrier(rank.stream);
      } else {
        EXPECT_EQ(collectives.all_reduce(rank.to, rank.from, count, Reduction::sum), Status::ok);
        EXPECT_EQ(std::vector(rank.to, rank.to + count),
                  expected<Word>(GetParam(), count, Reduction::sum));
        EXPECT_EQ(collectives.barrier(), Status::ok);
      }
    }
  });
  ASSERT_THAT(ranks.finish(), Each(Status::ok));
  for (const Rank& rank : ranks.all) {
    EXPECT_EQ(std::vector(rank.to, rank.to + kWords),
              expected<Word>(GetParam(), kWords, Reduction::sum));
  }
}

void sum_one_word(Rank& rank, Timeout timeout = {}) {
  *rank.from = 1;
  rank.collectives->all_reduce(rank.stream, rank.to, rank.from, 1, Reduction::sum, timeout);
}

TEST_P(Reductions, ALateRankFailsAllForGoodAndLeavesResultsUntouched) {
  Ranks ranks(gpu(), GetParam());
  const std::span punctual = std::span(ranks.all).subspan(1);
  for (Rank& rank : punctual) sum_one_word(rank, 30ms);
  std::vector<Status> statuses = ranks.finish();
  statuses.erase(statuses.begin());
  EXPECT_THAT(statuses, Each(AnyOf(Status::collective_timeout, Status::collective_aborted)));
  for (Rank& rank : punctual) rank.collectives->barrier(rank.stream);
  ranks.finish();
  for (const Rank& rank : punctual) EXPECT_EQ(*rank.to, 0U);

  // It may have all it needs for that round, but not for the next.
  sum_one_word(ranks.all[0]);
  ranks.all[0].collectives->barrier(ranks.all[0].stream);
  EXPECT_EQ(ranks.finish()[0], punctual.empty() ? Status::ok : Status::collective_aborted);
  EXPECT_THAT(*ranks.all[0].to, AnyOf(0U, ranks.all.size()));

  ranks.renew([](int /*rank*/) { return CollectiveOptions{.timeout = patience()}; });
  for (Rank& rank : ranks.all) sum_one_word(rank);
  EXPECT_THAT(ranks.finish(), Each(Status::ok));
  for (const Rank& rank : ranks.all) EXPECT_EQ(*rank.to, ranks.all.size());
}

TEST_P(Reductions, ARankThatIsGoneReleasesTheOthers) {
  Ranks ranks(gpu(), GetParam() + 1, {.timeout = patience(), .peer_timeout = 300ms});
  ranks.all.back().collectives.reset();
  for (Rank& rank : std::span(ranks.all).first(ranks.all.size() - 1)) sum_one_word(rank);
  const std::vector<Status> statuses = ranks.finish();
  EXPECT_THAT(statuses, Each(AnyOf(Status::peer_dead, Status::collective_aborted)));
  EXPECT_THAT(statuses, Contains(Status::peer_dead));
  for (const Rank& rank : ranks.all) EXPECT_EQ(*rank.to, 0U);
}

TEST_P(Reductions, CallsThatDifferFailOnEveryRank) {
  Ranks ranks(gpu(), std::max(GetParam(), 2));
  Rank& odd = ranks.all.back();
  odd.collectives->all_reduce(odd.stream, odd.to, odd.from, 1, Reduction::max);
  for (Rank& rank : std::span(ranks.all).first(ranks.all.size() - 1)) sum_one_word(rank);
  const std::vector<Status> statuses = ranks.finish();
  EXPECT_THAT(statuses, Each(AnyOf(Status::collective_mismatch, Status::collective_aborted)));
  EXPECT_THAT(statuses, Contains(Status::collective_mismatch));
  for (const Rank& rank : ranks.all) EXPECT_EQ(*rank.to, 0U);
}

TEST_P(Reductions, BadArgumentsAreRefusedWithTheirCause) {
  Ranks ranks(gpu(), GetParam());
  Rank& rank = ranks.all[0];
  const auto refuses = [&](Word* to, std::size_t count, const char* words) {
    EXPECT_THAT(
        [&] { rank.collectives->all_reduce(rank.stream, to, rank.from, count, Reduction::sum); },
        ThrowsMessage<Error>(HasSubstr(words)));
  };
  Word on_stack = 0;
  refuses(rank.to, kWords + 1, "at most 4096 bytes");
  refuses(nullptr, 1, "not null");
  refuses(&on_stack, 1, "GPU or pinned memory");
  EXPECT_EQ(rank.collectives->barrier(), Status::invalid_argument);
  EXPECT_THAT(ranks.finish(), Each(Status::ok));

  const auto one_is_wrong = [](World& world) {
    Collectives(world, {world.rank() == 0 ? MemoryKind::pinned : MemoryKind::host});
  };
  EXPECT_THAT(errors_of(ranks.worlds, one_is_wrong), Each(HasSubstr("rank 0 could not")));

  ranks.renew([](int /*rank*/) { return CollectiveOptions{MemoryKind::host, patience()}; });
  refuses(rank.to, 1, "for a CPU thread");
  EXPECT_EQ(rank.collectives->all_reduce(rank.to, rank.from, kWords + 1, Reduction::sum),
            Status::too_large);
  EXPECT_EQ(rank.collectives->barrier(), Status::too_large);
}

}  // namespace
}  // namespace wv::test
