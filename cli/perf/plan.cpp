#include "perf/plan.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/system.hpp"
#include "base/text.hpp"
#include "perf/gpu.hpp"
#include "perf/parsing.hpp"
#include "warpverbs/error.hpp"
#include "warpverbs/queue_info.hpp"

namespace wv::cli {
namespace {

using parsing::choice_or;
using parsing::parse_choice;
using parsing::parse_from;
using parsing::parse_sweep;
using parsing::word;
using Text = PerfFlags::Text;

// Defaults shrink for long messages, so that a run stays short and its buffers small.
constexpr std::uint64_t kDefaultBufferBytes = std::uint64_t{64} << 20;
constexpr std::uint64_t kDefaultTrafficBytes = std::uint64_t{1} << 30;

std::uint32_t count_or(std::string_view flag, const Text& text, std::uint32_t most,
                       std::uint64_t fallback) {
  return static_cast<std::uint32_t>(text ? base::parse_count(flag, *text, 1, most)
                                         : std::clamp<std::uint64_t>(fallback, 1, most));
}

PerfFlags with_preset(PerfFlags flags) {
  if (!flags.preset) return flags;
  if (word(*flags.preset) != "gpunetio") {
    throw Error(fmt::format("--preset: {} is not one of gpunetio", base::quote(*flags.preset)));
  }
  if (flags.test && parse_choice<Test>("TEST", *flags.test) != Test::write_bw) {
    throw Error("--preset gpunetio is a write-bw test; leave the test's name out");
  }
  flags.test = "write-bw";
  flags.size = flags.size.value_or("64-4096");
  flags.queues = flags.queues.value_or("1,4");
  flags.iterations = flags.iterations.value_or("2048");
  flags.batch = flags.batch.value_or("512");
  return flags;
}

void choose_amounts(Case& spec, const PerfFlags& flags) {
  const std::uint64_t addresses =
      std::clamp<std::uint64_t>(kDefaultBufferBytes / spec.size, 1, 512);
  // What a kernel stages more than about 1 MiB ahead has left the CPU's cache when it is sent.
  const auto cached = static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>((1U << 20) / spec.size, 256, QueueOptions().depth));
  spec.depth =
      count_or("--depth", flags.depth, kMaxQueueDepth, flags.run ? QueueOptions().depth : cached);
  if (spec.is_bandwidth()) spec.batch = count_or("--batch", flags.batch, kMostBatch, addresses);
  spec.iterations = count_or("--iterations", flags.iterations, kMostIterations,
                             std::min<std::uint64_t>(kDefaultTrafficBytes / spec.size / spec.batch,
                                                     spec.is_bandwidth() ? 512 : 10'000));
  if (spec.is_bandwidth()) {
    spec.slots = spec.batch;
    return;
  }
  spec.warm_up = std::clamp(spec.iterations / 10, 1U, 1000U);
  const bool word_a_round = spec.writes_round_numbers() || spec.test == Test::atomic_lat;
  spec.slots = word_a_round ? spec.operations()
                            : std::min(spec.operations(), static_cast<std::uint32_t>(addresses));
}

/// Enough slots to spread the cost of a commit's fence, and few enough that all posters' runs fit
/// in the queue together.
std::uint32_t default_run(const Case& spec) {
  if (spec.posting == Posting::single || spec.scope == Scope::thread) return 1;
  const auto for_a_warp = static_cast<std::uint32_t>(
      spec.fills_by_thread() ? kWarpSize : std::min<std::uint64_t>(16'384 / spec.size, kWarpSize));
  return std::min(spec.depth, spec.scope == Scope::warp ? for_a_warp : for_a_warp * spec.warps);
}

void choose_kernel_shape(Case& spec, const PerfFlags& flags) {
  // Sends from several scopes would land in any order, so they come from one, by default a block.
  const bool ordered = spec.test == Test::send_bw;
  spec.scope = choice_or("--scope", flags.scope, ordered ? Scope::block : Scope::warp);
  const bool many_warps = spec.scope == Scope::block || (spec.is_bandwidth() && !ordered);
  spec.warps = count_or("--warps", flags.warps, kMostWarps, many_warps ? kMostWarps : 1);
  if (!many_warps && spec.warps > 1) {
    throw Error(fmt::format("--warps: {} posts from one scope; add --scope block to use several",
                            name(spec.test)));
  }
  const bool reserves = spec.is_bandwidth() && (spec.scope != Scope::thread || flags.run);
  spec.posting = choice_or("--post", flags.post, reserves ? Posting::reserved : Posting::single);
  if (spec.posting == Posting::reserved && !spec.is_bandwidth()) {
    throw Error("--post reserved applies only to bandwidth tests; leave it out");
  }
  if (flags.run && spec.posting == Posting::single) {
    throw Error("--run applies only to --post reserved; leave one out");
  }
  spec.run = count_or("--run", flags.run, kMaxBatchSize, default_run(spec));
}

Case complete(Case spec, const PerfFlags& flags) {
  if (flags.signal && !spec.is_write()) {
    throw Error("--signal applies only to write-bw and write-lat; leave it out");
  }
  if (flags.batch && !spec.is_bandwidth()) {
    throw Error("--batch applies only to bandwidth tests; leave it out");
  }
  const bool needs_signal = spec.test == Test::write_lat && spec.size != 8;
  spec.signal =
      choice_or("--signal", flags.signal, needs_signal ? SignalAction::set : SignalAction::none);
  spec.verify = flags.verify;
  spec.seed = base::unpredictable_u32();
  choose_amounts(spec, flags);
  choose_kernel_shape(spec, flags);
  validate(spec);
  return spec;
}

struct Placement {
  std::vector<From> posters;
  Place memory = Place::host;
  std::string note;
};

/// A flag that is left out follows the other, and with neither the GPU is used if it can be.
Placement choose_placement(const PerfFlags& flags) {
  Placement chosen;
  const bool shapes_kernel = flags.scope || flags.post || flags.warps || flags.run;
  if (flags.memory) chosen.memory = parse_choice<Place>("--memory", *flags.memory);
  if (flags.from) {
    chosen.posters = parse_from(*flags.from);
  } else if (!shapes_kernel && flags.memory && chosen.memory == Place::host) {
    chosen.posters = {From::cpu};
  } else if (const std::string why = why_no_gpu(); why.empty() || flags.memory || shapes_kernel) {
    chosen.posters = {From::kernel};
    if (flags.preset) chosen.posters.push_back(From::cpu);
  } else {
    chosen.posters = {From::cpu};
    chosen.note = "no usable GPU, so CPU threads post from host memory: " + why;
  }
  const bool any_kernel = std::ranges::count(chosen.posters, From::kernel) > 0;
  if (shapes_kernel && !any_kernel) {
    throw Error("--scope, --post, --warps and --run apply only to --from kernel; leave them out");
  }
  if (!flags.memory && chosen.posters != std::vector{From::cpu}) chosen.memory = Place::gpu;
  return chosen;
}

}  // namespace

Plan make_plan(const PerfFlags& typed) {
  const PerfFlags flags = with_preset(typed);
  if (!flags.test) {
    throw Error(fmt::format("name a test ({}) or give --preset gpunetio",
                            fmt::join(names_of(Test{}), ", ")));
  }
  Case spec;
  spec.test = parse_choice<Test>("TEST", *flags.test);
  const auto sizes = parse_sweep("--size", flags.size.value_or(spec.is_bandwidth() ? "4096" : "8"),
                                 base::parse_size, kMaxMessageSize);
  const auto queue_counts =
      parse_sweep("--queues", flags.queues.value_or("1"), base::parse_count, kMostQueues);
  const Placement placement = choose_placement(flags);
  if (sizes.size() * queue_counts.size() * placement.posters.size() > kMostCases) {
    throw Error(fmt::format("--size, --queues and --from make over {} measurements; list fewer",
                            kMostCases));
  }

  Plan plan{{}, placement.note};
  spec.memory = placement.memory;
  for (const std::uint64_t queues : queue_counts) {
    for (const std::uint64_t size : sizes) {
      for (const From from : placement.posters) {
        spec.queues = static_cast<std::uint32_t>(queues);
        spec.size = size;
        spec.from = from;
        plan.cases.push_back(complete(spec, flags));
      }
    }
  }
  if (std::ranges::any_of(plan.cases, &Case::uses_gpu)) {
    if (const std::string why = why_no_gpu(); !why.empty()) {
      throw Error(
          "kernels, streams and GPU memory need a usable GPU, so try --from cpu --memory host: " +
          why);
    }
  }
  return plan;
}

void check_path(const PerfFlags& flags) {
  const std::string path = word(flags.path.value_or("auto"));
  if (path != "auto" && path != "roce" && path != "verbs" && path != "local") {
    throw Error(
        fmt::format("--path: {} is not one of auto, roce, verbs, local", base::quote(path)));
  }
}

bool has_test_flags(const PerfFlags& flags) {
  return flags.test || flags.preset || flags.from || flags.memory || flags.size || flags.queues ||
         flags.iterations || flags.batch || flags.depth || flags.scope || flags.signal ||
         flags.post || flags.warps || flags.run || flags.verify;
}

}  // namespace wv::cli
