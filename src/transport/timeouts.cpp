// The part of the completer that acts when the peer says nothing.
#include <algorithm>
#include <utility>

#include "transport/completer.hpp"

namespace wv::transport {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kMostDoublings = 6;
/// The packets that the host holds may be another queue's, so a timeout is put off only so long.
constexpr Duration kLongestPause = 250ms;
/// For so long after a loss, a silence is probed as soon as the round trip makes it unusual.
constexpr Duration kLossMemory = 1s;
constexpr Duration kEarliestProbe = 200us;

}  // namespace

Duration Completer::timeout() const {
  const Duration least = timeout_duration(context_.send.timeout);
  const std::optional<Patience>& patience = context_.send.patience;
  if (!patience) return least;
  const Duration first = std::max(least, context_.rails.longest_round_trip());
  // However short the patience is, the peer gets several chances within it.
  return std::min(first * (1 << std::min(retries_, kMostDoublings)), patience->silence / 8);
}

void Completer::set_timer(Time now) {
  if (deadline_ != kNever || (requester_.next() == acknowledged() && !throttled_)) return;
  Duration wait = timeout();
  hurried_ = false;
  // Retry counts are a promise about when packets are sent again.
  if (last_loss_ && context_.send.patience && now - *last_loss_ < kLossMemory && !probed_)
      [[unlikely]] {
    const Duration unusual = context_.rails.longest_round_trip() + kEarliestProbe;
    hurried_ = unusual < wait;
    wait = std::min(wait, unusual);
  }
  deadline_ = now + wait;
}

void Completer::on_timer(Turn& turn) {
  const Time now = turn.now();
  const bool in_flight = requester_.next() != acknowledged();
  // The silence is this end's own doing.
  if (!in_flight || (throttled_ && requester_.requested() <= acknowledged()) ||
      requester_.waits_to_repair()) {
    const std::optional<Patience>& patience = context_.send.patience;
    if (throttled_ && patience && now - progress_ > patience->stall) give_up(Status::peer_slow);
    return;
  }
  if (hurried_) {
    probed_ = true;
    if (!context_.selective()) {
      go_back();
    } else if (!requester_.has_repairs()) {
      requester_.probe(acknowledged_, false);
    }
  } else if (!waits_out_pause(turn)) {
    on_timeout(now);
  }
}

/// Priority flow control can hold packets in this host for longer than a timeout. Once it lets
/// go, they get one more to be answered in.
bool Completer::waits_out_pause(Turn& turn) {
  const std::optional<Patience>& patience = context_.send.patience;
  const Duration longest =
      patience ? std::min(kLongestPause, patience->silence / 4) : kLongestPause;
  const bool held = held_ < longest && turn.sink_holds_packets();
  if (!std::exchange(was_held_, held) && !held) return false;
  held_ += timeout();
  silence_ += timeout();
  return true;
}

void Completer::on_timeout(Time now) {
  ++context_.counters.timeouts;
  held_ = {};
  if (const std::optional<Patience>& patience = context_.send.patience) {
    // Adding up timeouts leaves out any time for which this process itself was stopped.
    silence_ += timeout();
    if (silence_ >= patience->silence) return give_up(Status::peer_dead);
    ++retries_;
  } else if (!spend_retry()) {
    return;
  }
  probed_ = true;
  if (context_.selective()) return probe(now);
  if (retries_ == 1) context_.rails[0].window.on_loss();
  go_back();
}

/// With a few packets, which find out whether the peer takes any.
void Completer::go_back() {
  context_.rails[0].window.on_stall();
  repairing_ = true;
  requester_.seek(acknowledged_);
}

}  // namespace wv::transport
