// The part of the completer that learns which packets were lost, where the peer can tell it.
#include <algorithm>
#include <bit>

#include "transport/completer.hpp"

namespace wv::transport {

/// A rail that drops only long packets still brings reads to the peer, and its reports back.
bool Completer::shows_working(const wire::Packet& response, std::uint32_t rail) const {
  if (response.payload.size() == context_.mtu()) return true;
  const bool reads = acknowledged_.index != queue_.tail() &&
                     queue_[acknowledged_.index].request.verb == Verb::read;
  return !reads && !context_.rails[rail].suspended;
}

/// `ahead` is how far the missing packet is from the first unacknowledged one. Reports on different
/// rails overtake each other, so it may be negative.
void Completer::on_gap_report(std::int64_t ahead, wire::GapReport report, std::uint32_t rail,
                              Time now) {
  ++context_.counters.sequence_naks_received;
  const std::int64_t end = ahead + report.offset + report.length;
  const auto in_flight = static_cast<std::int64_t>(requester_.next() - acknowledged());
  if (paused_ || in_flight == 0 || end < 0 || ahead > in_flight) return;
  if (report == wire::GapReport::go_back()) return repair(now);

  const auto at = [this](std::int64_t offset) {
    return acknowledged() + static_cast<Position>(std::max<std::int64_t>(offset, 0));
  };
  Scoreboard& scoreboard = requester_.keep_score(acknowledged_);
  bool news = scoreboard.on_held_before(at(ahead), now);
  news |= scoreboard.on_held(at(ahead + report.offset), at(end), now);
  if (report.length != 0 && end > 0) {
    scoreboard.on_passed(ahead < 0 ? ~Position{0} : at(ahead), at(end - 1), rail);
  }
  if (scoreboard.has_losses()) last_loss_ = now;
  if (news) on_news();
}

void Completer::on_early_response(const wire::Packet& packet, Position position, std::uint32_t rail,
                                  Time now) {
  executed_ = std::max(executed_, position);
  if (paused_ || early_.has(packet.headers.psn)) return;
  const wire::Psn expected = context_.send.first_psn + acknowledged();
  if (!early_.keep(*context_.receive.network.pool, expected, packet, rail)) return repair(now);
  Scoreboard& scoreboard = requester_.keep_score(acknowledged_);
  scoreboard.on_held_before(position, now);
  scoreboard.on_answered(position, rail, now);
  if (scoreboard.has_losses()) last_loss_ = now;
  on_news();
}

void Completer::on_early_acknowledge(Position end, std::uint32_t rail, Time now) {
  executed_ = std::max(executed_, end);
  if (paused_) return;
  Scoreboard& scoreboard = requester_.keep_score(acknowledged_);
  if (scoreboard.on_held_before(end, now)) on_news();
  scoreboard.on_overtaken(end, rail);
  if (scoreboard.has_losses()) last_loss_ = now;
}

/// Takes what came early, as far as nothing is missing any more.
void Completer::catch_up(Time now) {
  const auto use = [&](const wire::Packet& packet, std::uint32_t /*rail*/) { place(packet, now); };
  do {
    acknowledge_before(executed_, now);
  } while (!paused_ && early_.take(context_.send.first_psn + acknowledged(), use));
}

/// A timeout may be a pause or a slow peer, so it repeats little, and leaves the windows alone.
void Completer::probe(Time now) {
  Scoreboard& scoreboard = requester_.keep_score(acknowledged_);
  const bool several = context_.rails.several();
  for (RailSet silent = several ? context_.rails.on_timeout(now) : 0; silent != 0;
       silent &= silent - 1) {
    scoreboard.abandon(static_cast<std::uint32_t>(std::countr_zero(silent)));
  }
  requester_.probe(acknowledged_, several);
}

}  // namespace wv::transport
