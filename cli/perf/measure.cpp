#include "perf/measure.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <mutex>

#include "perf/buffers.hpp"
#include "warpverbs/error.hpp"

namespace wv::cli {
namespace {

const char* role(int rank) { return rank == kInitiatorRank ? "initiator" : "target"; }

std::vector<Queue> connect_queues(World& world, const Case& spec) {
  std::vector<Queue> queues;
  queues.reserve(spec.queues);
  for (std::uint32_t index = 0; index < spec.queues; ++index) {
    queues.push_back(world.connect(
        1 - world.rank(),
        {.depth = spec.depth, .receive_depth = spec.depth, .name = fmt::format("perf-{}", index)}));
  }
  return queues;
}

/// Counters that only grow, so that two readings give what a pass added.
struct Tally {
  NicCounters nic;
  std::uint64_t retransmitted_packets = 0;
  std::uint64_t rnr_naks = 0;
};

Tally tally(World& world, std::span<const Queue> queues) {
  Tally sum{world.nic().counters()};
  for (const Queue& queue : queues) {
    const QueueCounters counters = queue.counters();
    sum.retransmitted_packets += counters.retransmitted_packets;
    sum.rnr_naks += counters.rnr_naks_received;
  }
  return sum;
}

void add_counts(Figures& figures, const Tally& before, const Tally& after) {
  const std::uint64_t calls = after.nic.send_calls - before.nic.send_calls;
  figures.packets_per_call = static_cast<double>(after.nic.packets_sent - before.nic.packets_sent) /
                             static_cast<double>(std::max<std::uint64_t>(calls, 1));
  figures.mover_launches = after.nic.mover_launches - before.nic.mover_launches;
  figures.retransmitted_packets = after.retransmitted_packets - before.retransmitted_packets;
  figures.rnr_naks = after.rnr_naks - before.rnr_naks;
}

struct Pass {
  Timings timings;
  double cpu_seconds = 0;
};

Pass run_pass(World& world, std::span<Queue> queues, Buffers& buffers, const Case& pass) {
  buffers.reset();
  const std::vector<Job> jobs = buffers.jobs(pass);
  const auto driver = pass.from == From::stream ? make_stream_driver(world.nic(), queues, jobs)
                      : pass.uses_gpu()         ? make_gpu_driver(queues, jobs)
                                                : make_cpu_driver(queues, jobs);
  world.barrier();
  const std::clock_t start = std::clock();
  if (const Status status = driver->run(); status != Status::ok) {
    std::string message = fmt::format("{}: the {} got {}: {}", describe(pass), role(world.rank()),
                                      to_string(status), wv::describe(status));
    for (const WaitReport& wait : world.nic().wait_reports()) message += "\n  " + wait.to_string();
    abandon(message);
  }
  const double cpu_seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  world.barrier();
  return {driver->timings(), cpu_seconds};
}

double percentile(std::vector<float>& samples, double fraction) {
  const double rank = std::ceil(fraction * static_cast<double>(samples.size()));
  const auto place = samples.begin() + static_cast<std::ptrdiff_t>(rank) - 1;
  std::nth_element(samples.begin(), place, samples.end());
  return *place;
}

void add_latencies(Figures& figures, const Case& spec, Timings& timings) {
  const double legs = spec.is_ping_pong() ? 2 : 1;
  double total_us = 0;
  auto sample = timings.samples.begin();
  for (const Outcome& outcome : timings.outcomes) {
    const double us = static_cast<double>(outcome.stop_ns - outcome.start_ns) / 1e3 / legs;
    const double us_a_tick = us / static_cast<double>(std::max<std::uint64_t>(outcome.ticks, 1));
    for (std::uint32_t round = 0; round < timings.samples.size() / spec.queues; ++round, ++sample) {
      *sample = static_cast<float>(*sample * us_a_tick);
    }
    total_us += us;
  }
  figures.mean_us = total_us / spec.iterations / spec.queues;
  if (timings.samples.empty()) return;
  figures.p50_us = percentile(timings.samples, 0.5);
  figures.p99_us = percentile(timings.samples, 0.99);
}

Figures figures_of(const Case& spec, Timings timings) {
  const std::uint64_t start = std::ranges::min(timings.outcomes, {}, &Outcome::start_ns).start_ns;
  const std::uint64_t stop = std::ranges::max(timings.outcomes, {}, &Outcome::stop_ns).stop_ns;
  Figures figures;
  figures.seconds = static_cast<double>(std::max<std::uint64_t>(stop - start, 1)) / 1e9;
  if (spec.is_bandwidth()) {
    const double rate = static_cast<double>(spec.operations()) * spec.queues / figures.seconds;
    figures.mops = rate / 1e6;
    figures.gb_per_s = rate * static_cast<double>(spec.size) / 1e9;
  } else {
    add_latencies(figures, spec, timings);
  }
  return figures;
}

void verify_both_ends(World& world, const Buffers& buffers, const Case& spec) {
  std::string problem;
  try {
    buffers.verify();
  } catch (const Error& error) {
    problem = fmt::format("{}: at the {}, {}", describe(spec), role(world.rank()), error.what());
  }
  throw_on_both(world, problem);
}

}  // namespace

Result measure(World& world, const Case& spec) {
  const bool initiator = world.rank() == kInitiatorRank;
  Buffers buffers(world, spec, initiator);
  std::vector<Queue> queues = connect_queues(world, spec);
  if (spec.is_bandwidth()) {
    // A pass of its own, so that the targets are poisoned again before the one that is checked.
    Case warm_up = spec;
    warm_up.iterations = std::clamp(spec.iterations / 8, 1U, 16U);
    run_pass(world, queues, buffers, warm_up);
  }

  const Tally before = tally(world, queues);
  Pass timed = run_pass(world, queues, buffers, spec);
  Figures figures = initiator ? figures_of(spec, std::move(timed.timings)) : Figures();
  add_counts(figures, before, tally(world, queues));
  if (spec.verify) verify_both_ends(world, buffers, spec);

  const QueueInfo info = queues.front().info();
  return {.spec = spec,
          .path = info.path,
          .mtu = info.mtu,
          .lanes = world.nic().info().lanes,
          .figures = world.all_gather(figures).at(kInitiatorRank),
          .cpu_seconds = timed.cpu_seconds,
          .verified = spec.verify};
}

void abandon(std::string_view message) {
  static std::mutex first;
  first.lock();
  fmt::print(stderr, "warpverbs: {}\n", message);
  std::_Exit(EXIT_FAILURE);
}

void throw_on_both(World& world, std::string_view problem) {
  for (const auto& bytes : world.all_gather(std::as_bytes(std::span(problem)))) {
    if (!bytes.empty())
      throw Error(std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  }
}

}  // namespace wv::cli
