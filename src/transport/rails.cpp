#include "transport/rails.hpp"

#include <algorithm>

namespace wv::transport {
namespace {

constexpr Duration kFirstRetest = std::chrono::milliseconds(2);
constexpr std::uint32_t kMostRetestDoublings = 6;
/// Fewer may be the bad luck of a rail that only drops some packets.
constexpr std::uint32_t kTestsToFail = 5;

}  // namespace

void Rail::end_timing(Time now) {
  timed = kUntimed;
  Duration sample = std::max(now - timed_at, Duration(1));
  // Counted whole, each timeout would lengthen the next. Left out, a slower path would stay
  // unknown.
  if (probed) sample = std::min(sample, round_trip.smoothed() * 5 / 4);
  if (sample == Duration()) return;
  round_trip.add(sample);
  pacer.on_round_trip(sample, now);
}

void Rails::start(const Network& network) {
  *this = {};
  count_ = network.rails;
  for_responses_ = network.first_rail;
  notification_interval_ = network.notification_interval;
  rails_.reserve(count_);
  while (rails_.size() < count_) {
    rails_.push_back(
        {Pacer(network.rate_control ? network.rate_control() : nullptr, network.burst)});
  }
}

void Rails::open_windows(std::uint32_t limit) {
  window_limit_ = limit;
  for (Rail& rail : rails_) rail.window = Window(limit);
}

Duration Rails::longest_round_trip() const {
  Duration longest{};
  for (const Rail& rail : rails_) {
    if (!rail.suspended) longest = std::max(longest, rail.round_trip.bound());
  }
  return longest;
}

void Rails::on_mark(std::uint32_t rail, Time now) {
  rails_[rail].marked_at = now;
  has_marks_ = true;
}

RailSet Rails::take_notifications(Time now) {
  RailSet due = 0;
  has_marks_ = false;
  for (std::uint32_t index = 0; index < count_; ++index) {
    Rail& rail = rails_[index];
    if (rail.marked_at == kNever) continue;
    if (now < rail.next_notification) {
      has_marks_ = true;
      continue;
    }
    // A mark that had to wait goes with the next packet, unless that comes too late to matter.
    if (now - rail.marked_at <= 2 * notification_interval_) {
      due |= 1U << index;
      rail.next_notification = now + notification_interval_;
    }
    rail.marked_at = kNever;
  }
  return due;
}

void Rails::on_heard(std::uint32_t rail) {
  Rail& heard = rails_[rail];
  heard.unanswered_tests = 0;
  if (!heard.suspended) return;
  heard.suspended = false;
  heard.window = Window(window_limit_);
  suspended_ &= ~(1U << rail);
}

RailSet Rails::on_timeout(Time now) {
  const bool any_answered = std::ranges::count(rails_, 0U, &Rail::unanswered_tests) != 0;
  RailSet silent = 0;
  for (std::uint32_t index = 0; index < count_; ++index) {
    Rail& rail = rails_[index];
    if (rail.suspended) continue;
    if (any_answered && rail.unanswered_tests != 0) {
      rail.suspended = true;
      rail.next_test = now + kFirstRetest;
      silent |= 1U << index;
    }
    rail.unanswered_tests = 1;
  }
  suspended_ |= silent;
  return silent;
}

RailSet Rails::take_tests(Time now, std::uint64_t& failures) {
  RailSet due = 0;
  for (std::uint32_t index = 0; index < count_; ++index) {
    Rail& rail = rails_[index];
    if (!rail.suspended || now < rail.next_test) continue;
    if (++rail.unanswered_tests == kTestsToFail) ++failures;
    rail.next_test =
        now + kFirstRetest * (1 << std::min(rail.unanswered_tests, kMostRetestDoublings));
    due |= 1U << index;
  }
  return due;
}

}  // namespace wv::transport
