#include "sim/scenarios.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdint>

#include "transport/dcqcn.hpp"
#include "warpverbs/error.hpp"

namespace wv::sim {
namespace {

using namespace std::chrono_literals;

TEST(Scenarios, WithoutRateControlAnIncastLivesOnPausesAndFillsTheLinkExactly) {
  const Model model{{.topology = {.hosts = 9}}};
  const Report report = simulate(model, Incast{.warm_up = 2ms, .duration = 3ms});
  EXPECT_NEAR(report.utilization, 1, 0.001);
  EXPECT_NEAR(report.goodput / report.capacity, 1024.0 / (1024 + 82), 0.001);
  EXPECT_GT(report.measured_pauses, 100U);
  EXPECT_GT(report.mean_queue, 5 << 20);
  EXPECT_EQ(report.fabric.drops, 0U);
}

TEST(Scenarios, APauseOfManyTimeoutsCausesNone) {
  Model model{
      {.topology = {.hosts = 5}, .link_rate = kGigabit, .flow_control = {.threshold = 24 << 10}},
      {.rate_control = transport::dcqcn({.line_rate = kGigabit})}};
  const Incast incast{.warm_up = 20ms, .duration = 250ms, .receiver_pause = 200ms};
  const Report report = simulate(model, incast);
  EXPECT_EQ(report.transport.timeouts, 0U);
  EXPECT_EQ(report.transport.retransmitted_packets, 0U);
  EXPECT_NEAR(report.utilization, 0.15, 0.051);

  // If a whole window fits in the switch, the pause never reaches the sender, who cannot know.
  model.transport.window = 8;
  EXPECT_GT(simulate(model, incast).transport.timeouts, 0U);
}

TEST(Scenarios, AllToAllDeliversEveryByteThroughLossAndShortHeadroom) {
  for (const bool selective : {true, false}) {
    const Model model{{.topology = {.hosts = 4, .rails = 2, .hosts_per_leaf = 2, .spines = 1},
                       .buffer = 32 << 10,
                       .flow_control = {.headroom = 2000},
                       .loss = 0.01},
                      {.selective_repeat = selective}};
    const Report report = simulate(model, AllToAll{.size = 100'001});
    EXPECT_THAT(report.samples.back().delivered,
                testing::AllOf(testing::SizeIs(8), testing::Each(6 * 100'001)));
    EXPECT_GT(report.fabric.drops, 0U);
    EXPECT_GT(report.fabric.random_losses, 0U);
    EXPECT_GT(report.transport.retransmitted_packets, 0U);
  }
}

TEST(Scenarios, OnlyTrafficBetweenLeavesCrossesTheSpine) {
  Model model{{.topology = {.hosts = 4, .rails = 2}}};
  // Of an endpoint's six peers three are on its rail. Each gets one packet, and acknowledges it.
  const std::uint64_t each =
      wire_size(wire::Opcode::write_only_immediate, 1000) + wire_size(wire::Opcode::acknowledge, 0);
  EXPECT_EQ(simulate(model, AllToAll{.size = 1000}).fabric.spine_bytes, each * 8 * 3);
  EXPECT_EQ(simulate(model, AllToAll{.size = 1000, .striped = true}).fabric.spine_bytes, 0U);
  model.fabric.topology.hosts_per_leaf = 2;
  EXPECT_EQ(simulate(model, AllToAll{.size = 1000}).fabric.spine_bytes, each * 8 * 5);
}

TEST(Scenarios, TheSeedAloneDecidesARun) {
  const auto run = [](std::uint64_t seed) {
    const Model model{{.topology = {.hosts = 4, .rails = 2}, .loss = 0.001, .seed = seed},
                      {.rate_control = transport::dcqcn({}), .burst = 20us}};
    return simulate(model, Incast{.warm_up = 0ms, .duration = 2ms}).sender_goodput;
  };
  EXPECT_EQ(run(1), run(1));
  EXPECT_NE(run(1), run(2));
}

TEST(Scenarios, AConnectionThatFailsEndsTheRunWithItsStatus) {
  EXPECT_THAT([] { simulate({{.loss = 1}}, AllToAll{}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr(to_string(Status::peer_dead))));
}

}  // namespace
}  // namespace wv::sim
