#include "transport/scoreboard.hpp"

#include <algorithm>

namespace wv::transport {
namespace {

/// A queue no longer than this is taken for the noise of hosts, not for congestion.
constexpr Duration kHarmlessDelay = std::chrono::microseconds(500);

/// How much of its window a rail keeps after a loss. That is enough to drain the queue that its
/// round trip shows, and no more, so that random loss costs little. Buffers too shallow to show in
/// the round trip show as heavy loss.
double share_to_keep(const RoundTrip& round_trip, std::uint32_t lost, std::uint32_t arrived) {
  const bool heavy = lost >= 3 && lost * 10 > arrived;
  if (heavy || round_trip.smoothed() == Duration()) return 0.5;
  const auto unqueued = static_cast<double>((round_trip.least() + kHarmlessDelay).count());
  return std::clamp(unqueued / static_cast<double>(round_trip.smoothed().count()), 0.5, 1.0);
}

}  // namespace

void Scoreboard::activate(Position first) {
  active_ = true;
  first_ = end_ = held_until_ = first_lost_ = troubled_until_ = first;
  lost_ = 0;
  for (Tally& tally : tallies_) {
    tally.lists = {};
    tally.flying = 0;
  }
}

void Scoreboard::on_sent(Position position, std::uint32_t rail, bool awaits_data, bool repeated) {
  Entry& entry = entries_[position];
  if (position == end_) {
    ++end_;
  } else if (entry.fate == Fate::arrived) {
    return;  // A read is asked for again up to the end of its request.
  } else {
    leave(entry, Fate::repairing);
  }
  if (repeated) troubled_until_ = std::max(troubled_until_, position + 1);
  List& list = list_of(rail, awaits_data);
  const auto index = static_cast<Index>(position % kMaxWindow);
  entry = {serial_++,   list.last, kNone,       static_cast<std::uint8_t>(rail),
           awaits_data, repeated,  Fate::flying};
  (list.last == kNone ? list.first : entries_[list.last].next) = index;
  list.last = index;
  ++tallies_[rail].flying;
}

void Scoreboard::leave(Entry& entry, Fate fate) {
  if (entry.fate == Fate::lost) --lost_;
  if (entry.fate == Fate::flying) {
    List& list = list_of(entry.rail, entry.awaits_data);
    (entry.previous == kNone ? list.first : entries_[entry.previous].next) = entry.next;
    (entry.next == kNone ? list.last : entries_[entry.next].previous) = entry.previous;
    --tallies_[entry.rail].flying;
  }
  entry.fate = fate;
}

bool Scoreboard::arrive(Position position, Time now) {
  Entry& entry = entries_[position];
  if (entry.fate == Fate::arrived) return false;
  leave(entry, Fate::arrived);
  Rail& rail = rails_[entry.rail];
  rail.window.on_progress(1);
  if (rail.timed == position) rail.end_timing(now);
  Tally& tally = tallies_[entry.rail];
  tally.arrived = std::min(tally.arrived + 1, 10 * kMaxWindow);
  return true;
}

void Scoreboard::lose(Position position) {
  Entry& entry = entries_[position];
  leave(entry, Fate::lost);
  ++lost_;
  first_lost_ = std::min(first_lost_, position);
  Rail& rail = rails_[entry.rail];
  if (rail.timed == position) rail.timed = Rail::kUntimed;
  Tally& tally = tallies_[entry.rail];
  ++tally.lost;
  if (entry.serial < tally.cut_at) return;  // It was sent before the last cut could help.
  rail.window.on_loss(share_to_keep(rail.round_trip, tally.lost, tally.arrived));
  tally.cut_at = serial_;
  tally.lost = tally.arrived = 0;
}

void Scoreboard::lose_before(const Entry& witness, bool awaits_data) {
  if (witness.ambiguous) return;
  const List& list = list_of(witness.rail, awaits_data);
  while (list.first != kNone && entries_[list.first].serial < witness.serial) {
    lose(position_of(list.first));
  }
}

void Scoreboard::advance(Position position, Time now) {
  for (position = std::min(position, end_); first_ < position; ++first_) {
    const Entry& entry = entries_[first_];
    if (arrive(first_, now) && first_ < troubled_until_) lose_before(entry, entry.awaits_data);
  }
}

bool Scoreboard::on_held(Position begin, Position end, Time now) {
  bool news = false;
  for (Position position = std::max(begin, first_); position < std::min(end, end_); ++position) {
    if (!entries_[position].awaits_data) news |= arrive(position, now);
  }
  return news;
}

bool Scoreboard::on_held_before(Position end, Time now) {
  const bool news = on_held(held_until_, end, now);
  held_until_ = std::max(held_until_, std::min(end, end_));
  return news;
}

void Scoreboard::on_passed(Position missing, Position last, std::uint32_t rail) {
  if (!tracks(last) || entries_[last].rail != rail) return;
  const Entry& witness = entries_[last];
  lose_before(witness, false);
  // Other reads may be waiting at the peer, behind the gap.
  if (!tracks(missing) || witness.ambiguous) return;
  const Entry& read = entries_[missing];
  if (read.fate == Fate::flying && read.rail == rail && read.serial < witness.serial) lose(missing);
}

void Scoreboard::on_answered(Position position, std::uint32_t rail, Time now) {
  if (!tracks(position) || !entries_[position].awaits_data) return;
  arrive(position, now);
  if (entries_[position].rail == rail) lose_before(entries_[position], true);
}

void Scoreboard::on_overtaken(Position end, std::uint32_t rail) {
  for (Index index = list_of(rail, true).first; index != kNone;) {
    const Entry& entry = entries_[index];
    const Position position = position_of(index);
    index = entry.next;
    if (entry.ambiguous) continue;
    if (position >= end) return;
    lose(position);
  }
}

void Scoreboard::abandon(std::uint32_t rail) {
  for (const List& list : tallies_[rail].lists) {
    while (list.first != kNone) lose(position_of(list.first));
  }
}

Position Scoreboard::take_lost() {
  first_lost_ = std::max(first_lost_, first_);
  while (entries_[first_lost_].fate != Fate::lost) ++first_lost_;
  leave(entries_[first_lost_], Fate::repairing);
  return first_lost_;
}

bool Scoreboard::wants_repair(Position position) const {
  return tracks(position) && entries_[position].fate == Fate::repairing;
}

std::optional<Position> Scoreboard::choose_probe(std::uint32_t rail, bool awaits_data) {
  const Index last = list_of(rail, awaits_data).last;
  if (last == kNone) return std::nullopt;
  entries_[last].ambiguous = false;
  return position_of(last);
}

}  // namespace wv::transport
