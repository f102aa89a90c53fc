// Usage: many_queues [PAIRS [SIZE]]
// Connects PAIRS queues of one NIC to as many of another, all with the default options, on the roce
// path. Every queue writes SIZE bytes to its peer and the bytes are checked. It prints what that
// cost.
#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <string_view>
#include <thread>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "warpverbs/warpverbs.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::size_t kDefaultPairs = 4096;
constexpr std::size_t kDefaultSize = 1024;
constexpr std::size_t kMostBytes = std::size_t{1} << 30;  ///< Of all the messages of one end.

/// A NIC with its queues, and a message out and in for each of them.
struct End {
  End(const wv::Settings& settings, std::size_t count, std::size_t words, std::uint64_t first_word)
      : size(words * sizeof first_word),
        out(count * words),
        in(count * words),
        nic(settings),
        source(nic.register_memory(out.data(), count * size)),
        target(nic.register_memory(in.data(), count * size)) {
    std::iota(out.begin(), out.end(), first_word);
  }

  void write_to(const End& peer) {
    for (std::size_t i = 0; i < queues.size(); ++i) {
      queues[i].write(peer.target.remote().subspan(i * size, size), source.span(i * size, size));
    }
    for (wv::Queue& queue : queues) {
      const wv::Status status = queue.wait_all();
      if (status != wv::Status::ok) wv::base::fail("a write failed: {}", wv::describe(status));
    }
    if (peer.in != out) wv::base::fail("the bytes that arrived are wrong");
  }

  std::size_t size;
  std::vector<std::uint64_t> out, in;
  wv::Nic nic;
  wv::Region source, target;
  std::vector<wv::Queue> queues;
};

struct Footprint {
  double mapped = 0;  ///< In MiB.
  double resident = 0;
};

Footprint footprint() {
  Footprint pages;
  std::ifstream("/proc/self/statm") >> pages.mapped >> pages.resident;
  const double page = static_cast<double>(::sysconf(_SC_PAGESIZE)) / (1U << 20);
  return {pages.mapped * page, pages.resident * page};
}

void print_step(std::string_view name, const auto& step) {
  const Clock::time_point start = Clock::now();
  step();
  const Seconds time = Clock::now() - start;
  const Footprint memory = footprint();
  fmt::print("{:10}  {:7.3f}  {:12.1f}  {:10.0f}  {:11}\n", name, time.count(), memory.resident,
             memory.mapped,
             std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}) - 1);
}

/// Of all threads, over a second in which the application sleeps.
std::string idle_cost() {
  const auto wake_ups = [] {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
  };
  std::this_thread::sleep_for(std::chrono::milliseconds(200));  // For the lanes to stop spinning.
  const std::clock_t cpu = std::clock();
  const auto woken = wake_ups();
  std::this_thread::sleep_for(std::chrono::seconds(1));
  return fmt::format("{:.3f} ms of CPU and {} wake-up(s) in 1 s, the measuring thread's included",
                     1e3 * static_cast<double>(std::clock() - cpu) / CLOCKS_PER_SEC,
                     wake_ups() - woken);
}

void measure(std::size_t pairs, std::size_t size) {
  wv::Settings settings = wv::Settings::from_environment();
  settings.path = wv::Path::roce;
  End left(settings, pairs, (size + 7) / 8, 1);
  End right(settings, pairs, (size + 7) / 8, std::uint64_t{1} << 32);
  fmt::print("{} connected pair(s): {} queues on two NICs with {} lane(s) each\n\n", pairs,
             2 * pairs, left.nic.info().lanes);
  fmt::print("After       Seconds  Resident MiB  Mapped MiB  Descriptors\n");
  print_step("opening", [] {});
  const double before = footprint().resident;
  print_step("creating", [&] {
    for (End* end : {&left, &right}) {
      while (end->queues.size() < pairs) end->queues.push_back(end->nic.create_queue());
    }
  });
  print_step("connecting", [&] {
    for (std::size_t i = 0; i < pairs; ++i) {
      left.queues[i].connect(right.queues[i].address());
      right.queues[i].connect(left.queues[i].address());
    }
  });
  print_step("writing", [&] {
    left.write_to(right);
    right.write_to(left);
  });
  const double each = 1024 * (footprint().resident - before) / static_cast<double>(2 * pairs);
  std::uint64_t resent = 0;
  for (const End* end : {&left, &right}) {
    for (const wv::Queue& queue : end->queues) resent += queue.counters().retransmitted_packets;
  }
  const std::string idle = idle_cost();
  print_step("closing", [&] {
    left.queues.clear();
    right.queues.clear();
  });
  fmt::print(
      "\nEvery byte arrived, with {} packet(s) sent again\nResident: {:.1f} KiB a queue\nIdle: "
      "{}\n",
      resent, each, idle);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc > 3 || (argc == 2 && std::string_view(argv[1]) == "--help")) {
      fmt::print(argc == 2 ? stdout : stderr,
                 "Usage: many_queues [PAIRS [SIZE]]: 1 to {} pairs (default: {}), and up to 1 GiB "
                 "over all of them (default: 1 KiB each)\n",
                 wv::kMaxQueues, kDefaultPairs);
      return argc == 2 ? 0 : 2;
    }
    const std::size_t pairs =
        argc > 1 ? wv::base::parse_count("PAIRS", argv[1], 1, wv::kMaxQueues) : kDefaultPairs;
    measure(pairs,
            argc > 2 ? wv::base::parse_size("SIZE", argv[2], 8, kMostBytes / pairs) : kDefaultSize);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "many_queues: %s\n", error.what());
    return 1;
  }
}
