#include "perf/case.hpp"

#include <fmt/format.h>

#include <utility>

#include "warpverbs/error.hpp"

namespace wv::cli {
namespace {

template <class Enum>
bool is_known(Enum value) {
  return static_cast<std::size_t>(value) < names_of(value).size();
}

bool within(std::uint64_t value, std::uint64_t most) { return value >= 1 && value <= most; }

/// The flags' parsers ensure this much, but a listener gets its cases from the network.
bool is_well_formed(const Case& spec) {
  return is_known(spec.test) && is_known(spec.from) && is_known(spec.memory) &&
         is_known(spec.scope) && is_known(spec.posting) && is_known(spec.signal) &&
         within(spec.size, kMaxMessageSize) && within(spec.queues, kMostQueues) &&
         within(spec.iterations, kMostIterations) && spec.warm_up <= kMostIterations &&
         within(spec.batch, spec.is_bandwidth() ? kMostBatch : 1) && spec.slots >= 1 &&
         within(spec.depth, kMaxQueueDepth) && within(spec.warps, kMostWarps) &&
         within(spec.run, kMaxBatchSize);
}

}  // namespace

void validate(const Case& spec) {
  if (!is_well_formed(spec)) {
    throw Error("the peer asked for a test outside the limits; run one version at both ends");
  }
  if (spec.test == Test::atomic_lat && spec.size != 8) {
    throw Error("--size: atomics are 8 bytes; leave the flag out");
  }
  if (spec.writes_round_numbers() && spec.size != 8) {
    throw Error("--signal none: write-lat needs a signal unless --size is 8; use add or set");
  }
  if (spec.run > spec.depth) {
    throw Error(fmt::format("--run: {} slots do not fit a queue of --depth {}; lower it", spec.run,
                            spec.depth));
  }
  if (spec.test == Test::send_lat && spec.depth < 2) {
    throw Error("--depth: send-lat keeps two receives posted; give 2 or more");
  }
  if (std::uint64_t{spec.iterations} * spec.batch > kMostOperations) {
    throw Error(fmt::format("--iterations times --batch is over {}; lower one", kMostOperations));
  }
  if (spec.slots > kMostBufferBytes / spec.size / spec.queues) {
    throw Error(fmt::format(
        "{} addresses of {} on {} queue(s) need over {}; lower {}", spec.slots,
        exact_size(spec.size), spec.queues, exact_size(kMostBufferBytes),
        spec.is_bandwidth() ? "--size, --batch or --queues" : "--size, --iterations or --queues"));
  }
}

std::string exact_size(std::uint64_t bytes) {
  for (const auto& [shift, unit] : {std::pair{30, "GiB"}, {20, "MiB"}, {10, "KiB"}}) {
    if (bytes % (std::uint64_t{1} << shift) == 0) return fmt::format("{} {}", bytes >> shift, unit);
  }
  return fmt::format("{} B", bytes);
}

std::string describe(const Case& spec) {
  return fmt::format("{}, {}, {} queue{}, from {}", name(spec.test), exact_size(spec.size),
                     spec.queues, spec.queues == 1 ? "" : "s", name(spec.from));
}

}  // namespace wv::cli
