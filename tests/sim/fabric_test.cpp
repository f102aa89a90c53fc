#include "sim/fabric.hpp"

#include <gtest/gtest.h>

#include <chrono>
#include <cstdint>
#include <vector>

namespace wv::sim {
namespace {

using namespace std::chrono_literals;

/// A fabric of 8 Gb/s, so that a byte takes a nanosecond, with no transport on it.
class BareFabric final : public Fabric::Edge {
 public:
  struct Arrival {
    Instant time;
    Frame frame;
  };

  explicit BareFabric(FabricModel model) : fabric(at_a_byte_a_nanosecond(model), agenda_, *this) {}

  void send(std::uint32_t from, std::uint32_t to, std::uint32_t frames) {
    for (std::uint32_t i = 0; i < frames; ++i) {
      fabric.send(from, {.destination = to, .entropy = from, .size = 1000, .markable = true});
    }
  }
  void run(Instant limit = 1s) {
    for (Event event{}; agenda_.take(limit, event);) fabric.handle(event);
  }

 private:
  static FabricModel at_a_byte_a_nanosecond(FabricModel model) {
    model.link_rate = 1e9;
    return model;
  }
  void deliver(const Frame& frame) override { arrivals.push_back({agenda_.now(), frame}); }
  void on_departure(std::uint32_t /*nic*/) override {}

  Agenda agenda_;

 public:
  Fabric fabric;
  std::vector<Arrival> arrivals;
};

TEST(Fabric, AFrameCrossesTwoLinksOnItsRailAndFourToAnother) {
  BareFabric net({.topology = {.hosts = 2, .rails = 2}, .delay = 3us});
  net.send(0, 2, 1);
  net.run(100us);
  EXPECT_EQ(net.fabric.counters().spine_bytes, 0U);
  net.send(0, 3, 1);
  net.run();
  ASSERT_EQ(net.arrivals.size(), 2U);
  EXPECT_EQ(net.arrivals[0].time, 2 * (1us + 3us));
  EXPECT_EQ(net.arrivals[1].time, 100us + 4 * (1us + 3us));
  EXPECT_EQ(net.fabric.counters().spine_bytes, 1000U);
}

TEST(Fabric, FlowsThatEcmpPutsOnOneSpineShareItsLink) {
  for (const std::uint32_t spines : {1U, 2U}) {
    BareFabric net({.topology = {.hosts = 4, .hosts_per_leaf = 2, .spines = spines}});
    net.send(0, 2, 100);
    net.send(1, 3, 100);
    net.run();
    EXPECT_EQ(net.arrivals.back().time, 200us / spines + 7us);
  }
}

TEST(Fabric, MarksNothingBelowTheLowerThresholdSomeBetweenAndAllAbove) {
  BareFabric net({.topology = {.hosts = 3}, .marking = {200'000, 1'200'000, 0.5, true}});
  net.send(1, 0, 1500);
  net.send(2, 0, 1500);
  net.run();
  // The queue grows by one frame for each two that arrive.
  const auto marked = [&net](std::size_t first, std::size_t end) {
    int count = 0;
    for (std::size_t i = first; i < end; ++i) count += net.arrivals.at(i).frame.marked ? 1 : 0;
    return count;
  };
  EXPECT_EQ(marked(0, 400), 0);
  EXPECT_NEAR(marked(400, 1400), 125, 35);
  EXPECT_NEAR(marked(1400, 2400), 375, 50);
  EXPECT_EQ(marked(2410, 3000), 590);
  EXPECT_NEAR(static_cast<double>(net.fabric.take_deepest_queue()), 1'500'000, 2000);
}

TEST(Fabric, PausesPreventDropsOnlyWithEnoughHeadroom) {
  const auto counters_with = [](FlowControl flow_control) {
    BareFabric net(
        {.topology = {.hosts = 9}, .delay = 20us, .buffer = 100'000, .flow_control = flow_control});
    for (std::uint32_t host = 1; host < 9; ++host) net.send(host, 0, 200);
    net.run();
    EXPECT_EQ(net.arrivals.size() + net.fabric.counters().drops, 1600U);
    return net.fabric.counters();
  };
  EXPECT_GT(counters_with({}).pauses, 0U);
  EXPECT_EQ(counters_with({}).drops, 0U);
  EXPECT_GT(counters_with({.headroom = 20'000}).drops, 0U);
  EXPECT_GT(counters_with({.headroom = 0}).drops, 0U);
  EXPECT_GT(counters_with({.enabled = false}).drops, 1000U);
  EXPECT_EQ(counters_with({.enabled = false}).pauses, 0U);
}

TEST(Fabric, ANotificationPassesPausedData) {
  BareFabric net({});
  net.fabric.pause_from(0, 5ms);
  net.send(1, 0, 10);
  net.fabric.send(1, {.destination = 0, .size = 100, .urgent = true});
  net.run(5ms);
  ASSERT_EQ(net.arrivals.size(), 1U);
  EXPECT_TRUE(net.arrivals[0].frame.urgent);
  net.run();
  EXPECT_EQ(net.arrivals.size(), 11U);
}

}  // namespace
}  // namespace wv::sim
