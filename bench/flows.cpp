// Usage: flows SECONDS [WARM_UP_SECONDS]
// Every other rank of the world in the environment streams signalled writes to rank 0, which checks
// that data comes before its signal, that none is lost, and that no signal counts twice.
// Each rank prints one line of facts. Rank 0's has each flow's goodput after the warm-up.
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <deque>
#include <exception>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "base/text.hpp"
#include "warpverbs/warpverbs.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using Word = std::uint64_t;

constexpr std::size_t kWords = 16384;  ///< In a message.
constexpr std::size_t kBytes = kWords * sizeof(Word);
constexpr std::size_t kSlots = 32;        ///< Messages that may be unfinished.
constexpr std::size_t kStampStride = 32;  ///< So that each packet of any MTU has one.

void require_ok(wv::Status status) {
  if (status != wv::Status::ok) throw wv::Error(wv::describe(status));
}

/// A stamp is its message's number, from 1. The other words depend only on their place.
Word filler(std::size_t index) { return (index + 1) * 0x9e3779b97f4a7c15; }

Word load(Word& word) { return std::atomic_ref(word).load(std::memory_order_acquire); }

/// Returns the number of messages.
Word stream(wv::World& world, wv::Queue& queue, wv::RemoteSpan to, wv::RemoteSignal count,
            Clock::time_point end) {
  std::vector<Word> words(kSlots * kWords);
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = filler(i);
  const wv::Region source = world.nic().register_memory(words.data(), kSlots * kBytes);
  std::deque<wv::Ticket> unfinished;
  Word sent = 0;
  for (; Clock::now() < end; ++sent) {
    if (unfinished.size() == kSlots) {
      require_ok(queue.wait(unfinished.front()));
      unfinished.pop_front();
    }
    const std::size_t slot = sent % kSlots;
    for (std::size_t i = 0; i < kWords; i += kStampStride) words[slot * kWords + i] = sent + 1;
    unfinished.push_back(queue.write(to.subspan(slot * kBytes, kBytes),
                                     source.span(slot * kBytes, kBytes), wv::then_add(count, 1)));
  }
  require_ok(queue.wait_all());
  return sent;
}

/// What rank 0 keeps for each rank.
class Inboxes {
 public:
  explicit Inboxes(std::size_t ranks) : words(ranks * kSlots * kWords), counts(ranks) {}

  /// Checks the latest signalled message of each flow, and returns the counts.
  std::vector<Word> look() {
    std::vector<Word> seen;
    for (std::size_t rank = 0; rank < counts.size(); ++rank) {
      const Word count = seen.emplace_back(load(counts[rank]));
      if (count == 0) continue;
      // The NIC writes the slot again only after a round trip, unless this thread is held up.
      const std::span<Word> message = slot(rank, count);
      for (std::size_t i = 0; i < kWords; i += kStampStride) {
        if (peek(message[i]) < count) throw wv::Error("a signal came before its data");
      }
    }
    return seen;
  }

  void check_end(std::size_t rank, Word sent) {
    if (load(counts[rank]) != sent) {
      throw wv::Error(
          fmt::format("rank {} sent {} signals, and {} were counted", rank, sent, counts[rank]));
    }
    for (Word number = sent; number != 0 && number + kSlots > sent; --number) {
      const std::span<Word> message = slot(rank, number);
      for (std::size_t i = 0; i < kWords; ++i) {
        const Word wanted =
            i % kStampStride == 0 ? number : filler((number - 1) % kSlots * kWords + i);
        if (message[i] != wanted)
          throw wv::Error(fmt::format("the bytes from rank {} are wrong", rank));
      }
    }
  }

  std::vector<Word> words;
  std::vector<Word> counts;

 private:
  /// It may race with a later message, whose stamp is greater.
  __attribute__((no_sanitize("thread"), noinline)) static Word peek(const volatile Word& word) {
    return word;
  }

  std::span<Word> slot(std::size_t rank, Word number) {
    return std::span(words).subspan((rank * kSlots + (number - 1) % kSlots) * kWords, kWords);
  }
};

/// Returns the bits a second of each flow from `start` to `end`.
std::vector<Word> watch(Inboxes& inboxes, Clock::time_point start, Clock::time_point end) {
  const auto look_until = [&](Clock::time_point time) {
    while (Clock::now() < time) {
      inboxes.look();
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    return std::pair(inboxes.look(), Clock::now());
  };
  const auto [before, began] = look_until(start);
  const auto [after, ended] = look_until(end);
  const double seconds = std::chrono::duration<double>(ended - began).count();
  std::vector<Word> rates;
  for (std::size_t rank = 1; rank < after.size(); ++rank) {
    rates.push_back(static_cast<Word>(
        static_cast<double>((after[rank] - before[rank]) * kBytes * 8) / seconds));
  }
  return rates;
}

void report(int rank, const std::vector<wv::Queue>& queues, const std::vector<Word>& rates) {
  const auto total = [&](Word wv::QueueCounters::*counter) {
    Word sum = 0;
    for (const wv::Queue& queue : queues) sum += queue.counters().*counter;
    return sum;
  };
  using Counters = wv::QueueCounters;
  fmt::print(
      "rank={} rails={} selective={:d} sent={} resent={} timeouts={} marks={} notified={} "
      "rail_failures={} goodput=[{}]\n",
      rank, queues.at(0).info().rails, queues.at(0).info().recovery == wv::Recovery::selective,
      total(&Counters::packets_sent), total(&Counters::retransmitted_packets),
      total(&Counters::timeouts), total(&Counters::congestion_marks),
      total(&Counters::notifications_received), total(&Counters::rail_failures),
      fmt::join(rates, ","));
}

void run(Clock::duration timed, Clock::duration warm_up) {
  wv::World world = wv::World::from_environment();
  if (world.size() < 2) throw wv::Error("it needs two ranks or more");
  const auto rank = static_cast<std::size_t>(world.rank());
  Inboxes inboxes(rank == 0 ? static_cast<std::size_t>(world.size()) : 1);
  const wv::Window data = world.expose(inboxes.words.data(), inboxes.words.size() * sizeof(Word));
  const wv::Window counts =
      world.expose(inboxes.counts.data(), inboxes.counts.size() * sizeof(Word));
  std::vector<wv::Queue> queues;
  for (int peer = 0; peer < world.size(); ++peer) {
    if ((peer == 0) != (rank == 0)) queues.push_back(world.connect(peer));
  }
  world.barrier();
  if (rank == 0) fmt::print("streaming\n");
  std::fflush(stdout);

  const Clock::time_point start = Clock::now() + warm_up;
  std::vector<Word> rates;
  Word sent = 0;
  if (rank == 0) {
    rates = watch(inboxes, start, start + timed);
  } else {
    sent = stream(world, queues[0], data.remote(0).subspan(rank * kSlots * kBytes),
                  counts.remote_signal(0, rank * sizeof(Word)), start + timed);
  }
  const std::vector<Word> all_sent = world.all_gather(sent);
  for (std::size_t peer = 1; rank == 0 && peer < all_sent.size(); ++peer) {
    inboxes.check_end(peer, all_sent[peer]);
  }
  report(world.rank(), queues, rates);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2 && argc != 3) throw wv::Error("usage: flows SECONDS [WARM_UP_SECONDS]");
    run(wv::base::parse_duration("SECONDS", argv[1]),
        wv::base::parse_duration("WARM_UP_SECONDS", argc == 3 ? argv[2] : "0"));
    return 0;
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "error: %s\n", error.what()));
    return 1;
  }
}
