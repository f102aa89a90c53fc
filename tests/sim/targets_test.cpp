// Short forms of the figures in docs/sim.md.
#include <gtest/gtest.h>

#include <chrono>
#include <cstdint>
#include <vector>

#include "sim/scenarios.hpp"
#include "transport/dcqcn.hpp"

namespace wv::sim {
namespace {

using namespace std::chrono_literals;

/// Sanitizers make a run ten times as slow, and learn as much from one case as from all.
template <class Case>
std::vector<Case> cases(std::vector<Case> all) {
#ifdef WARPVERBS_FEW_CASES
  all.resize(1);
#endif
  return all;
}

TEST(Targets, ThePapersIncastFillsTheLinkFairlyWithoutPausesOrDrops) {
  for (const std::uint32_t senders : cases<std::uint32_t>({8, 2, 19})) {
    SCOPED_TRACE(senders);
    const Model model{{.topology = {.hosts = senders + 1}},
                      {.rate_control = transport::dcqcn({.line_rate = 40 * kGigabit})}};
    const Report report = simulate(model, Incast{.warm_up = 40ms, .duration = 30ms});
    EXPECT_GE(report.utilization, 0.95);
    EXPECT_GE(report.fairness, 0.95);
    EXPECT_EQ(report.fabric.drops, 0U);
    EXPECT_EQ(report.measured_pauses, 0U);
    EXPECT_LT(report.mean_queue, 120 << 10);
  }
}

TEST(Targets, DcqcnWithoutALineRateSharesSlowAndFastLinksAmongLateComers) {
  struct Case {
    double gigabits;
    Duration round_trip;
    Marking marking;
    Duration time;
  };
  for (const Case& link : cases<Case>({{0.1, 1ms, {20 << 10, 20 << 10, 0, true}, 1s},
                                       {0.1, 100us, {10 << 10, 40 << 10, 0.2, true}, 1s},
                                       {1, 100us, {60 << 10, 60 << 10, 0, true}, 300ms},
                                       {1, 5ms, {30 << 10, 120 << 10, 0.2, true}, 1s},
                                       {10, 100us, {200 << 10, 200 << 10, 0, true}, 100ms}})) {
    SCOPED_TRACE(testing::Message() << link.gigabits << " Gb/s, " << link.round_trip.count());
    const Model model{{.topology = {.hosts = 9},
                       .link_rate = 25 * kGigabit,
                       .bottleneck = link.gigabits * kGigabit,
                       .delay = link.round_trip / 4,
                       .buffer = 10 * link.marking.most,
                       .marking = link.marking,
                       .flow_control = {.enabled = false}},
                      {.rate_control = transport::dcqcn({}), .burst = 100us}};
    const Report report = simulate(
        model, Incast{.warm_up = link.time, .duration = link.time, .stagger = link.time / 20});
    EXPECT_GE(report.utilization, 0.85);
    EXPECT_GE(report.fairness, 0.95);
    EXPECT_LT(report.mean_queue, link.marking.most);
  }
}

TEST(Targets, EightRailsCarryNineTenthsOfTheirRateAndNothingOnTheSpine) {
  const Model model{{.topology = {.hosts = 2, .rails = 8},
                     .link_rate = 400 * kGigabit,
                     .mtu = 4096,
                     .marking = {50 << 10, 2000 << 10}},
                    {.rate_control = transport::dcqcn({.line_rate = 400 * kGigabit})}};
  const Report report = simulate(model, AllToAll{.size = 128 << 20, .striped = true});
  EXPECT_GE(report.goodput, 0.9 * 3200 * kGigabit);
  EXPECT_EQ(report.fabric.spine_bytes, 0U);
}

}  // namespace
}  // namespace wv::sim
