#include "transport/dcqcn.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>

#include "base/fail.hpp"

namespace wv::transport {
namespace {

/// The paper's rates and their equations. Its owner runs the timers.
class ReactionPoint {
 public:
  explicit ReactionPoint(double rate) : current_(rate), target_(rate) {}

  double current() const { return current_; }
  double target() const { return target_; }
  std::uint64_t timer_stage() const { return timer_stage_; }

  void limit(double rate) { current_ = std::min(current_, rate); }

  void cut(const DcqcnParameters& with) {
    target_ = current_;
    current_ = std::max(current_ * (1 - alpha_ / 2), with.least_rate);
    alpha_ = (1 - with.gain) * alpha_ + with.gain;
    timer_stage_ = byte_stage_ = bytes_ = 0;
  }

  void decay(const DcqcnParameters& with, std::int64_t periods) {
    alpha_ *= std::pow(1 - with.gain, static_cast<double>(periods));
  }

  void on_timer(const DcqcnParameters& with) {
    ++timer_stage_;
    increase(with);
  }

  void on_sent(const DcqcnParameters& with, std::uint64_t bytes) {
    for (bytes_ += bytes; bytes_ >= with.byte_counter; bytes_ -= with.byte_counter) {
      ++byte_stage_;
      increase(with);
    }
  }

 private:
  void increase(const DcqcnParameters& with) {
    const auto [fewer, more] = std::minmax(timer_stage_, byte_stage_);
    if (fewer > with.fast_recovery_steps) {
      target_ += with.hyper_step * static_cast<double>(fewer - with.fast_recovery_steps);
    } else if (more >= with.fast_recovery_steps) {
      target_ += with.additive_step;
    }
    target_ = std::clamp(target_, with.least_rate, with.line_rate);
    current_ = (current_ + target_) / 2;
  }

  double current_;
  double target_;
  double alpha_ = 1;
  std::uint64_t timer_stage_ = 0;
  std::uint64_t byte_stage_ = 0;
  std::uint64_t bytes_ = 0;
};

/// As published. The timers start with the first notification.
class LineRateDcqcn final : public RateControl {
 public:
  explicit LineRateDcqcn(const DcqcnParameters& parameters)
      : parameters_(parameters), point_(parameters.line_rate) {
    parameters_.least_rate = std::min(parameters.least_rate, parameters.line_rate / 400);
  }

  double rate(Time now) override {
    while (next_increase_ <= now) {
      point_.on_timer(parameters_);
      next_increase_ += parameters_.increase_timer;
      if (parameters_.line_rate - point_.current() < 1) next_increase_ = kNever;
    }
    return point_.current();
  }

  void on_sent(std::uint64_t bytes, Time now) override {
    rate(now);
    point_.on_sent(parameters_, bytes);
  }

  void on_notification(const Observed& /*observed*/, Time now) override {
    rate(now);
    if (last_cut_) point_.decay(parameters_, (now - *last_cut_) / parameters_.alpha_timer);
    point_.cut(parameters_);
    last_cut_ = now;
    next_increase_ = now + parameters_.increase_timer;
  }

 private:
  DcqcnParameters parameters_;
  ReactionPoint point_;
  std::optional<Time> last_cut_;
  Time next_increase_ = kNever;
};

/// The paper's timers are a few round trips of its own network, and its steps a thousandth of its
/// links. Here one period, the time that a change of rate takes to show, stands for both timers
/// and for the least time between cuts.
class ScaledDcqcn final : public RateControl {
 public:
  double rate(Time now) override {
    // A period counts as quiet only once a notification for the next one is overdue.
    while (point_ && now >= period_start_ + with_.increase_timer * 5 / 4) {
      period_start_ += with_.increase_timer;
      point_->decay(with_, 1);
      point_->on_timer(with_);
      if (latest_round_trip_ > Duration::zero()) {
        round_trip_ += (latest_round_trip_ - round_trip_) / kRoundTripMemory;
      }
      scale();
      if (point_->timer_stage() >= kPeriodsUntilUnpaced) point_.reset();
    }
    return point_ ? point_->current() : kUnpaced;
  }

  void on_sent(std::uint64_t bytes, Time now) override {
    rate(now);
    if (point_) point_->on_sent(with_, bytes);
  }

  void on_notification(const Observed& observed, Time now) override {
    rate(now);
    if (point_ && now < next_cut_) return;
    if (observed.packet_size != 0) packet_size_ = observed.packet_size;
    const Duration remembered = point_ ? round_trip_ - round_trip_ / kRoundTripMemory : Duration();
    round_trip_ = std::max({observed.round_trip, latest_round_trip_, remembered});
    with_.least_rate = packet_size_ * kLeastPacketRate;
    const double sending = std::max(observed.sending_rate, with_.least_rate);
    if (!point_) {
      // With nothing measured there is nothing to cut from. More notifications will follow.
      if (observed.sending_rate <= 0) return;
      point_.emplace(sending);
    } else if (observed.sending_rate > 0) {
      point_->limit(2 * sending);  // A cut must bite even if something else held the sender back.
    }
    point_->cut(with_);
    scale();
    period_start_ = now;
    next_cut_ = now + with_.increase_timer;
  }

  void on_round_trip(Duration sample, Time now) override {
    rate(now);
    latest_round_trip_ = sample;
  }

 private:
  static constexpr double kShortestPeriod = 400e-6;  ///< Software sends and notifies in bursts.
  static constexpr double kLongestPeriod = 1;
  /// Periods. A period that shrank whenever the queue emptied would fill it again too fast.
  static constexpr int kRoundTripMemory = 32;
  static constexpr double kLeastPacketRate = 100;
  static constexpr std::uint64_t kPeriodsUntilUnpaced = 512;

  void scale() {
    const double rate = point_->target();
    const double period = std::clamp(std::chrono::duration<double>(round_trip_).count(),
                                     kShortestPeriod, kLongestPeriod);
    with_.increase_timer = std::chrono::round<Duration>(std::chrono::duration<double>(period));
    with_.byte_counter = static_cast<std::uint64_t>(20 * rate * period);
    // A step that grows with the root of the rate suits slow and fast links alike, and still
    // favours the slower of two senders, which is what makes them converge.
    const double packets = rate * period / packet_size_;
    with_.additive_step = rate * std::min(0.1 / std::sqrt(packets), 0.1);
    with_.hyper_step = 8 * with_.additive_step;
  }

  // Marks often return within five periods. With the paper's fast recovery there would then be no
  // additive step, and unequal senders would stay unequal.
  DcqcnParameters with_{.line_rate = 1e12, .gain = 1.0 / 16, .fast_recovery_steps = 1};
  std::optional<ReactionPoint> point_;  ///< None while unpaced.
  double packet_size_ = 1024;
  Duration round_trip_{};
  Duration latest_round_trip_{};
  Time period_start_{};
  Time next_cut_{};
};

void require_positive(const char* name, double value) {
  if (!std::isfinite(value) || value <= 0) {
    base::fail("DCQCN's {} is {}; give a value above zero", name, value);
  }
}

}  // namespace

MakeRateControl dcqcn(const DcqcnParameters& parameters) {
  if (parameters.line_rate == 0) return [] { return std::make_unique<ScaledDcqcn>(); };
  require_positive("line rate", parameters.line_rate);
  require_positive("gain", parameters.gain);
  if (parameters.gain > 1) base::fail("DCQCN's gain is {}, but can be at most 1", parameters.gain);
  require_positive("alpha timer", static_cast<double>(parameters.alpha_timer.count()));
  require_positive("increase timer", static_cast<double>(parameters.increase_timer.count()));
  require_positive("byte counter", static_cast<double>(parameters.byte_counter));
  require_positive("additive step", parameters.additive_step);
  require_positive("hyper step", parameters.hyper_step);
  require_positive("least rate", parameters.least_rate);
  return [parameters] { return std::make_unique<LineRateDcqcn>(parameters); };
}

}  // namespace wv::transport
