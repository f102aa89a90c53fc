// WARPVERBS_TEST_SEED=N replays one seed; WARPVERBS_TEST_SEEDS=N sets how many each test runs.
#include "transport/simulation/simulation.hpp"

#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <exception>
#include <memory>
#include <optional>
#include <string>

namespace wv::test {
namespace {

std::optional<std::uint64_t> number_from(const char* variable) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): one thread.
  return text == nullptr ? std::nullopt : std::optional(std::stoull(text));
}

struct Sweep {
  std::uint64_t runs = 0;
  std::uint64_t runs_with_errors = 0;
  std::uint64_t timeouts = 0;
  std::uint64_t duplicates = 0;
  std::uint64_t sequence_naks = 0;
  std::uint64_t rnr_naks = 0;
  std::uint64_t notifications = 0;
  std::uint64_t rail_failures = 0;

  /// Whether there were enough runs to expect that each kind of event was among them.
  bool is_broad() const { return runs >= 50; }
};

Sweep sweep(Trouble trouble, std::uint64_t usual_count) {
  const std::optional<std::uint64_t> only = number_from("WARPVERBS_TEST_SEED");
  const std::uint64_t count = only ? 1 : number_from("WARPVERBS_TEST_SEEDS").value_or(usual_count);
  Sweep sum;
  for (int violations = 0; sum.runs < count && violations < 5; ++sum.runs) {
    const std::uint64_t seed = only.value_or(sum.runs + 1);
    const auto simulation = std::make_unique<Simulation>(seed, trouble);
    try {
      simulation->run();
    } catch (const std::exception& violation) {
      ADD_FAILURE() << violation.what() << "; replay with WARPVERBS_TEST_SEED=" << seed;
      ++violations;
    }
    sum.runs_with_errors += simulation->failed() ? 1 : 0;
    sum.timeouts += simulation->total(&QueueCounters::timeouts);
    sum.duplicates += simulation->total(&QueueCounters::duplicate_requests);
    sum.sequence_naks += simulation->total(&QueueCounters::sequence_naks_received);
    sum.rnr_naks += simulation->total(&QueueCounters::rnr_naks_received);
    sum.notifications += simulation->total(&QueueCounters::notifications_received);
    sum.rail_failures += simulation->total(&QueueCounters::rail_failures);
  }
  return sum;
}

void expect_some_errors(const Sweep& sum) {
  EXPECT_TRUE(!sum.is_broad() || sum.runs_with_errors != 0) << "the trouble never had an effect";
}

TEST(SeededRuns, ModerateFaultsAndASlowGpuEndInSuccess) {
  const Sweep sum = sweep(Trouble::none, 150);
  EXPECT_EQ(sum.runs_with_errors, 0U);
  if (!sum.is_broad()) return;
  for (const std::uint64_t events :
       {sum.timeouts, sum.duplicates, sum.sequence_naks, sum.rnr_naks, sum.notifications}) {
    EXPECT_GT(events, sum.runs);
  }
}

TEST(SeededRuns, ABadRequestFailsAndNothingPassesIt) {
  const Sweep sum = sweep(Trouble::bad_request, 50);
  EXPECT_EQ(sum.runs_with_errors, sum.runs);
}

TEST(SeededRuns, DeregistrationFailsOnlyItsOwnConnection) {
  expect_some_errors(sweep(Trouble::deregistration, 60));
}

TEST(SeededRuns, HeavyFaultsNeverCorruptData) {
  expect_some_errors(sweep(Trouble::heavy_faults, 50));
}

TEST(SeededRuns, ACutLinkEndsInErrors) { expect_some_errors(sweep(Trouble::cut_link, 50)); }

TEST(SeededRuns, AnyOneRailIsEnough) {
  const Sweep sum = sweep(Trouble::cut_rails, 60);
  EXPECT_EQ(sum.runs_with_errors, 0U);
  EXPECT_TRUE(!sum.is_broad() || sum.rail_failures != 0);
}

TEST(SeededRuns, ADeadGpuEndsInErrors) { expect_some_errors(sweep(Trouble::dead_gpu, 50)); }

TEST(SeededRuns, ASeedReplaysExactly) {
  std::uint64_t previous = 0;
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    // Both exist at once, so that their addresses differ as well as their keys.
    const auto trouble = static_cast<Trouble>(seed % 7);
    const auto first = std::make_unique<Simulation>(seed, trouble);
    const auto second = std::make_unique<Simulation>(seed, trouble);
    first->run();
    second->run();
    EXPECT_EQ(first->trace(), second->trace()) << "seed " << seed;
    EXPECT_NE(first->trace(), previous);
    previous = first->trace();
  }
}

}  // namespace
}  // namespace wv::test
