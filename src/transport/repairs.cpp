// The part of the requester that sends single packets again.
#include <algorithm>
#include <bit>

#include "transport/requester.hpp"

namespace wv::transport {

Scoreboard& Requester::keep_score(Cursor acknowledged) {
  if (scoreboard_.active()) return scoreboard_;
  scoreboard_.activate(acknowledged.position);
  for (Cursor at = acknowledged; at.position < next_.position; ++at.position) {
    while (queue_[at.index].end() <= at.position) ++at.index;
    scoreboard_.on_sent(at.position, 0, queue_[at.index].awaits_data(), false);
  }
  return scoreboard_;
}

void Requester::on_progress(Position acknowledged, Time now) {
  scoreboard_.advance(acknowledged, now);
  if (!context_.rails.several() && repairs_.empty() && scoreboard_.is_plain()) {
    scoreboard_.deactivate();
  }
}

void Requester::forget_fetched() {
  fetch_ = next_;
  prefetch_.clear();
}

void Requester::probe(Cursor acknowledged, bool every_rail) {
  Scoreboard& scoreboard = keep_score(acknowledged);
  // A queue that is stalled must not sit on the lane's staging buffers.
  forget_fetched();
  const auto add = [this](Position position, std::uint32_t rail) {
    if (repairs_.room() != 0) repairs_.push({.position = position, .rail = rail, .probes = true});
  };
  bool covers_oldest = false;
  for (std::uint32_t rail = 0; rail < context_.rails.count(); ++rail) {
    if (every_rail) tests_ |= 1U << rail;
    context_.rails[rail].probed = true;
    for (const bool awaits_data : {false, true}) {
      const std::optional<Position> last = scoreboard.choose_probe(rail, awaits_data);
      if (!last) continue;
      // The request itself may be what was lost, so it is repeated from its start.
      const Position first =
          std::max(request_start(queue_.holding(*last), *last), acknowledged.position);
      covers_oldest |= first == acknowledged.position && !context_.rails.several();
      add(first, rail);
    }
  }
  // Whatever the peer has said, this one is sure to be answered.
  if (!covers_oldest) add(acknowledged.position, Repair::kAnyRail);
}

/// A write with a sequence number that is used up does nothing, and is answered. Both are full,
/// so that a rail which drops only long packets fails.
void Requester::send_tests(Turn& turn, Position acknowledged) {
  tests_ |= context_.rails.take_tests(turn.now(), context_.counters.rail_failures);
  for (; tests_ != 0; tests_ &= tests_ - 1) {
    wire::Headers headers{.opcode = wire::Opcode::write_only,
                          .ack_request = true,
                          .psn = (context_.send.first_psn + acknowledged).previous(),
                          .length = context_.mtu()};
    turn.send_control(static_cast<std::uint32_t>(std::countr_zero(tests_)), headers,
                      std::span(kTestPayload).first(context_.mtu()));
  }
}

bool Requester::is_needed(const Repair& repair, Position acknowledged) const {
  return repair.position >= acknowledged &&
         (repair.probes || scoreboard_.wants_repair(repair.position)) &&
         queue_.holding(repair.position).error == Status::ok;
}

void Requester::prepare_repairs(Position acknowledged) {
  while (scoreboard_.has_losses() && repairs_.size() < kMostRepairs) {
    repairs_.push({.position = scoreboard_.take_lost()});
  }
  for (; prepared_ != repairs_.size(); ++prepared_) {
    Repair& repair = repairs_[prepared_];
    if (!is_needed(repair, acknowledged)) continue;
    Work& work = queue_.holding(repair.position);
    if (!work.fetches) continue;
    repair.fetched = fetch(repair_prefetch_, work, repair.position);
    if (repair.fetched || work.error != Status::ok) continue;
    // New packets wait behind this one, so their staging buffers would never come free.
    if (prepared_ == 0) forget_fetched();
    return;
  }
}

bool Requester::waits_to_repair() const {
  return !repairs_.empty() &&
         (prepared_ == 0 || (repairs_.front().fetched && !repair_prefetch_.ready()));
}

/// Returns whether none is left.
bool Requester::send_repairs(Turn& turn, Position acknowledged) {
  for (;;) {
    if (prepared_ == 0) prepare_repairs(acknowledged);
    if (prepared_ == 0 || turn.over()) return repairs_.empty();
    const Repair repair = repairs_.front();
    if (!is_needed(repair, acknowledged)) {
      if (repair.fetched) repair_prefetch_.take();
    } else if (waits_to_repair() || !send_repair(turn, repair, acknowledged)) {
      return false;
    }
    repairs_.pop();
    --prepared_;
  }
}

bool Requester::send_repair(Turn& turn, const Repair& repair, Position acknowledged) {
  const Position position = repair.position;
  std::uint32_t rail = repair.rail;
  if (rail != Repair::kAnyRail) {
    // Waiting for it would hold up the other rails, and its test shows whether it works.
    if (!turn.admit(rail)) return context_.rails.several() && drop(repair);
  } else {
    // Acknowledgements are what opens a window, and they wait for the oldest packet.
    const bool urgent = repair.probes || position == acknowledged ||
                        (repairs_.size() > 1 && repairs_.back().probes);
    const std::optional<std::uint32_t> chosen = choose_rail(turn, urgent ? 0 : 1);
    if (!chosen) return false;
    rail = *chosen;
  }
  Work& work = queue_.holding(position);
  const Position end = request_end(work, position);
  if (work.awaits_data()) {
    send_query(turn, work, position);
  } else {
    const std::span<const std::byte> fetched =
        repair.fetched ? repair_prefetch_.take() : std::span<const std::byte>();
    Pieces pieces;
    if (!resolve(pieces, work, position)) return true;
    send_packet(turn, work, position, true, pieces, fetched);
  }
  ++context_.counters.retransmitted_packets;
  for (Position each = position; each != end && !repair.probes; ++each) {
    scoreboard_.on_sent(each, rail, work.awaits_data(), true);
  }
  return true;
}

bool Requester::drop(const Repair& repair) {
  if (repair.fetched) repair_prefetch_.take();
  return true;
}

}  // namespace wv::transport
