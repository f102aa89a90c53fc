#include "perf/perf.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <future>
#include <thread>

#include "base/text.hpp"
#include "json.hpp"
#include "machine.hpp"
#include "perf/gpu.hpp"
#include "perf/measure.hpp"
#include "perf/plan.hpp"
#include "perf/storage.hpp"
#include "warpverbs/error.hpp"

namespace wv::cli {
namespace {

constexpr const char* kLoopback = "127.0.0.1";

void note(std::string_view text) { fmt::print(stderr, "warpverbs: {}\n", text); }

std::string replace_all(std::string text, std::string_view old, std::string_view with) {
  for (auto at = text.find(old); at != std::string::npos; at = text.find(old, at + with.size())) {
    text.replace(at, old.size(), with);
  }
  return text;
}

std::chrono::nanoseconds join_timeout_or(std::chrono::nanoseconds fallback) {
  constexpr const char* kName = "WARPVERBS_JOIN_TIMEOUT";
  const char* given = std::getenv(kName);  // NOLINT(concurrency-mt-unsafe)
  return given == nullptr || base::trim(given).empty() ? fallback
                                                       : base::parse_duration(kName, given);
}

WorldOptions options_for(int rank, std::string root, const Settings& settings) {
  // Cases travel as plain bytes, so the job's name keeps different versions apart.
  return {.rank = rank,
          .size = 2,
          .root = std::move(root),
          .job = "warpverbs-perf-" WARPVERBS_VERSION,
          .settings = settings};
}

/// The initiator's cases, on both ranks.
std::vector<Case> share(World& world, std::span<const Case> own) {
  const auto bytes = world.all_gather(std::as_bytes(own)).at(kInitiatorRank);
  std::vector<Case> cases(bytes.size() / sizeof(Case));
  if (cases.empty() || cases.size() > kMostCases || bytes.size() % sizeof(Case) != 0) {
    throw Error("the peer sent no list of tests; run one version of warpverbs at both ends");
  }
  std::memcpy(cases.data(), bytes.data(), bytes.size());
  return cases;
}

/// Throws on both ranks if either cannot run the cases. Returns the GPU that this one uses, if any.
std::string prepare(World& world, std::span<const Case> cases) {
  std::string problem;
  std::string gpu;
  try {
    std::ranges::for_each(cases, validate);
    if (std::ranges::any_of(cases, &Case::uses_gpu)) {
      if (const std::string why = why_no_gpu(); !why.empty()) {
        throw Error("the listener has no usable GPU, so try --from cpu --memory host: " + why);
      }
      gpu = select_gpu();
    }
  } catch (const Error& error) {
    problem = error.what();
  }
  throw_on_both(world, problem);
  return gpu;
}

void warn_if_time_sliced(World& world, const std::string& gpu) {
  const std::string identity = boot_id() + gpu;
  const auto both = world.all_gather(std::as_bytes(std::span(identity)));
  if (!gpu.empty() && both.at(0) == both.at(1) && !mps_is_running()) {
    note(
        "warning: both processes use one GPU without MPS, so their kernels take turns and every "
        "figure suffers; run nvidia-cuda-mps-control -d first, or drop --listen and --connect");
  }
}

/// The world's messages speak of ranks and their variables, and the user typed a flag.
World join(const WorldOptions& options) {
  try {
    return World(options);
  } catch (const Error& error) {
    const char* flag = options.rank == kTargetRank ? "--listen" : "--connect";
    throw Error(replace_all(replace_all(error.what(), "WARPVERBS_RENDEZVOUS", flag), "rank 0",
                            "the listener"));
  }
}

enum class Peer : std::uint8_t { thread, process };

std::vector<Result> run_end(const WorldOptions& options, std::span<const Case> own, Peer peer) {
  World world = join(options);
  try {
    const std::vector<Case> cases = share(world, own);
    const std::string gpu = prepare(world, cases);
    if (peer == Peer::process) warn_if_time_sliced(world, gpu);
    const bool shows_progress =
        cases.size() > 1 && (peer == Peer::process || world.rank() == kInitiatorRank);
    std::vector<Result> results;
    for (const Case& spec : cases) {
      results.push_back(measure(world, spec));
      if (!shows_progress) continue;
      fmt::print(stderr, "[{}/{}] {}: {}\n", results.size(), cases.size(), describe(spec),
                 summarise(results.back().figures));
    }
    return results;
  } catch (const std::exception& error) {
    abandon(error.what());  // Before the world goes, or the peer might report that instead.
  }
}

/// Kernels of one process run side by side on a GPU, where those of two would need MPS.
std::vector<Result> run_both_ends(const Settings& settings, std::span<const Case> cases) {
  const auto run_or_abandon = [](const WorldOptions& options, std::span<const Case> own) {
    try {
      return run_end(options, own, Peer::thread);
    } catch (const std::exception& error) {
      abandon(error.what());
    }
  };
  std::promise<std::uint16_t> port;
  WorldOptions options = options_for(kTargetRank, fmt::format("{}:0", kLoopback), settings);
  options.on_listening = [&port](std::uint16_t chosen) { port.set_value(chosen); };
  std::future<std::uint16_t> listening = port.get_future();
  const std::jthread target([&] { run_or_abandon(options, {}); });
  const std::string root = fmt::format("{}:{}", kLoopback, listening.get());
  return run_or_abandon(options_for(kInitiatorRank, root, settings), cases);
}

std::vector<Result> listen(const PerfFlags& flags, const Settings& settings) {
  if (has_test_flags(flags)) note("the end that connects chooses the test; ignoring this one's");
  std::string root(base::trim(flags.listen.value_or("")));
  if (root.empty() || (root.starts_with(':') && !root.starts_with("::"))) root.insert(0, kLoopback);
  WorldOptions options = options_for(kTargetRank, root, settings);
  options.join_timeout = join_timeout_or(std::chrono::hours(1));
  options.on_listening = [&root](std::uint16_t port) {
    const char* reach = root.starts_with("127.") ? ", on loopback only" : "";
    note(fmt::format("listening on TCP port {}{}", port, reach));
  };
  return run_end(options, {}, Peer::process);
}

std::vector<Result> initiate(const PerfFlags& flags, const Settings& settings) {
  const Plan plan = make_plan(flags);
  if (!plan.note.empty()) note(plan.note);
  if (!flags.connect) return run_both_ends(settings, plan.cases);
  const std::string root(base::trim(*flags.connect));
  if (root.empty()) throw Error("--connect: give the listener's address, as HOST or HOST:PORT");
  WorldOptions options = options_for(kInitiatorRank, root, settings);
  options.join_timeout = join_timeout_or(std::chrono::seconds(30));
  return run_end(options, plan.cases, Peer::process);
}

}  // namespace

void run_perf(const PerfFlags& flags) {
  if (asks_for_storage(flags)) return run_storage_perf(flags);
  if (flags.listen && flags.connect) throw Error("give --listen or --connect, not both");
  check_path(flags);
  Settings settings = Settings::from_environment();
  if (flags.path) settings.set("path", *flags.path);
  const auto results = flags.listen ? listen(flags, settings) : initiate(flags, settings);
  fmt::print("{}", flags.json ? perf_json(survey_machine(), results) : format_table(results));
}

}  // namespace wv::cli
