#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <memory>
#include <utility>

#include "transport/rate_control.hpp"

namespace wv::transport {

/// Holds one rail to the rate that its algorithm chooses, and measures what it really sends.
class Pacer {
 public:
  Pacer(std::unique_ptr<RateControl> control, Duration burst)
      : control_(std::move(control)), burst_(seconds(burst)) {}

  /// A packet may go while the bytes sent since this call are no more than it returned.
  double allowance(Time now) {
    if (!control_) return kUnpaced;
    const double before = std::exchange(rate_, control_->rate(now));
    if (rate_ == kUnpaced) return kUnpaced;
    const double earned = before == kUnpaced ? -credit_ : rate_ * seconds(now - credited_);
    credit_ = std::min(credit_ + earned, rate_ * burst_);
    credited_ = now;
    return credit_;
  }

  /// After a negative allowance: when it will have been made up.
  Time next_turn() const {
    return credited_ + Duration(static_cast<Duration::rep>(std::ceil(-credit_ / rate_ * 1e9)) + 1);
  }

  void on_sent(std::uint64_t bytes, Duration round_trip, Time now) {
    if (!control_) return;
    if (rate_ != kUnpaced) credit_ -= static_cast<double>(bytes);
    if (now - period_start_ >= period(round_trip)) {
      last_period_rate_ = static_cast<double>(period_bytes_) / seconds(now - period_start_);
      period_start_ = now;
      period_bytes_ = 0;
    }
    period_bytes_ += bytes;
    control_->on_sent(bytes, now);
  }

  void on_notification(Duration round_trip, std::uint32_t packet_size, Time now) {
    if (!control_) return;
    const double lately = static_cast<double>(period_bytes_) /
                          seconds(std::max(now - period_start_, period(round_trip)));
    control_->on_notification({std::max(lately, last_period_rate_), round_trip, packet_size}, now);
  }

  void on_round_trip(Duration sample, Time now) {
    if (control_) control_->on_round_trip(sample, now);
  }

 private:
  static double seconds(Duration time) { return std::chrono::duration<double>(time).count(); }
  /// Long enough to even out bursts.
  static Duration period(Duration round_trip) {
    return std::max<Duration>(round_trip, std::chrono::microseconds(200));
  }

  std::unique_ptr<RateControl> control_;
  double burst_;
  double rate_ = kUnpaced;
  double credit_ = 0;
  Time credited_{};
  Time period_start_{};
  std::uint64_t period_bytes_ = 0;
  double last_period_rate_ = 0;
};

}  // namespace wv::transport
