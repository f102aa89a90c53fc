#include "transport/dcqcn.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cmath>
#include <memory>

#include "warpverbs/error.hpp"

namespace wv::transport {
namespace {

using namespace std::chrono_literals;

class Dcqcn : public testing::Test {
 protected:
  static constexpr double kLine = 40e9 / 8;
  static constexpr double kStep = 40e6 / 8;
  static constexpr std::uint64_t kCounter = 10'000'000;

  double after(Duration time) { return control_->rate(now_ += time); }
  double notify() {
    control_->on_notification({}, now_);
    return control_->rate(now_);
  }
  double send(std::uint64_t bytes) {
    control_->on_sent(bytes, now_);
    return control_->rate(now_);
  }

  std::unique_ptr<RateControl> control_ = dcqcn({.line_rate = kLine})();
  Time now_{1s};
};

TEST_F(Dcqcn, StartsAtTheLineRateAndHalvesOnTheFirstNotificationHoweverLate) {
  EXPECT_EQ(after(1h), kLine);
  EXPECT_EQ(notify(), kLine / 2);
}

TEST_F(Dcqcn, RecoversHalfTheGapEachPeriodAndThenAdds) {
  notify();
  double current = notify();
  double target = kLine / 2;
  EXPECT_EQ(current, kLine / 4);
  for (int period = 1; period <= 20; ++period) {
    EXPECT_DOUBLE_EQ(after(54us), current);
    if (period >= 5) target += kStep;
    current = (current + target) / 2;
    EXPECT_DOUBLE_EQ(after(1us), current) << period;
  }
}

TEST_F(Dcqcn, AlphaDecaysWhileQuietAndRisesWithEachNotification) {
  notify();
  const double rate = after(300 * 55us);
  const double alpha = std::pow(255.0 / 256, 300);
  const double first = notify();
  EXPECT_NEAR(first, rate * (1 - alpha / 2), 1);
  EXPECT_NEAR(notify(), first * (1 - (alpha * 255 / 256 + 1.0 / 256) / 2), 1);
}

TEST_F(Dcqcn, TheByteCounterRaisesTheRateAndANotificationResetsIt) {
  notify();
  EXPECT_EQ(send(kCounter - 1), kLine / 2);
  notify();
  EXPECT_EQ(send(kCounter - 1), kLine / 4);
  EXPECT_EQ(send(1), kLine * 3 / 8);
}

TEST_F(Dcqcn, HyperIncreaseNeedsBothTheTimerAndTheByteCounter) {
  notify();
  notify();
  after(10 * 55us);
  double current = send(5 * kCounter);
  double target = kLine / 2 + (6 + 5) * kStep;
  for (int stage = 1; stage <= 3; ++stage) {
    target += stage * 200e6 / 8;
    current = (current + target) / 2;
    EXPECT_DOUBLE_EQ(send(kCounter), current);
  }
}

TEST_F(Dcqcn, StaysBetweenTheLeastRateAndTheLineRate) {
  for (int i = 0; i < 100; ++i) notify();
  EXPECT_EQ(notify(), 100e6 / 8);
  EXPECT_NEAR(after(1000h), kLine, 1);
  EXPECT_LE(send(100 * kCounter), kLine);
}

TEST_F(Dcqcn, RefusesParametersOutOfRange) {
  EXPECT_THROW(dcqcn({.line_rate = -1}), Error);
  EXPECT_THROW(dcqcn({.line_rate = kLine, .gain = 2}), Error);
  EXPECT_THROW(dcqcn({.line_rate = kLine, .byte_counter = 0}), Error);
  EXPECT_THAT([] { dcqcn({.line_rate = kLine, .increase_timer = 0us}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("increase timer")));
}

class DcqcnWithoutLineRate : public testing::Test {
 protected:
  double notify(Duration later, double sending_rate) {
    control_->on_notification({sending_rate, 5ms, 1000}, now_ += later);
    return control_->rate(now_);
  }

  std::unique_ptr<RateControl> control_ = dcqcn({})();
  Time now_{};
};

TEST_F(DcqcnWithoutLineRate, IsUnpacedUntilItHasARateToHalve) {
  EXPECT_EQ(control_->rate(now_), kUnpaced);
  EXPECT_EQ(notify(1ms, 0), kUnpaced);
  EXPECT_EQ(notify(1ms, 8e6), 4e6);
}

TEST_F(DcqcnWithoutLineRate, CutsOnceInARoundTrip) {
  notify(0ms, 8e6);
  EXPECT_EQ(notify(4ms, 8e6), 4e6);
  EXPECT_EQ(notify(1ms, 8e6), 2e6);
}

TEST_F(DcqcnWithoutLineRate, ACutReachesASenderThatIsFarBelowItsRate) {
  notify(0ms, 8e8);
  EXPECT_EQ(notify(5ms, 1e6), 1e6);
}

TEST_F(DcqcnWithoutLineRate, AlwaysAllowsAHundredPacketsASecond) {
  notify(0ms, 8e6);
  for (int i = 0; i < 1000; ++i) ASSERT_GE(notify(1ms, 1), 100'000);
}

TEST_F(DcqcnWithoutLineRate, ClimbsPastItsStartAndIsUnpacedAfterALongQuiet) {
  notify(0ms, 8e6);
  EXPECT_THAT(control_->rate(now_ + 500ms), testing::AllOf(testing::Gt(8e6), testing::Lt(1e8)));
  EXPECT_EQ(control_->rate(now_ += 10s), kUnpaced);
  EXPECT_EQ(notify(0ms, 2e7), 1e7);
}

}  // namespace
}  // namespace wv::transport
