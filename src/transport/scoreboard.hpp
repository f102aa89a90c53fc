#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/ring.hpp"
#include "transport/attributes.hpp"
#include "transport/rails.hpp"
#include "warpverbs/limits.hpp"

namespace wv::transport {

/// What became of each unacknowledged packet, for selective repeat. A rail keeps order, so a packet
/// is lost once one that followed it on the same rail has arrived. It moves the rails' windows.
///
/// A read or an atomic has a position for each response, and arrives when that does.
class Scoreboard {
 public:
  explicit Scoreboard(Rails& rails) : rails_(rails) {}

  /// While it is not, as on a lone rail that has lost nothing, it costs nothing.
  bool active() const { return active_; }
  /// Forgets everything. The next packet to be added is `first`.
  void activate(Position first);
  void deactivate() { active_ = false; }

  std::uint32_t flying(std::uint32_t rail) const { return tallies_[rail].flying; }
  /// Whether all that it knows could be told from the first unacknowledged position alone.
  bool is_plain() const { return flying(0) == end_ - first_ && first_ >= troubled_until_; }

  /// The next new packet, or one that is sent again.
  void on_sent(Position position, std::uint32_t rail, bool awaits_data, bool repeated);

  /// The peer has acknowledged or answered all before `position`.
  void advance(Position position, Time now);
  /// The peer has these requests. Each call returns whether that is news.
  bool on_held(Position begin, Position end, Time now);
  bool on_held_before(Position end, Time now);
  /// `last` has come by `rail`, and `missing` has not come at all.
  void on_passed(Position missing, Position last, std::uint32_t rail);
  /// A response has come early, and is kept.
  void on_answered(Position position, std::uint32_t rail, Time now);
  /// An acknowledgement of all before `end` has come by `rail`, behind the responses sent there.
  void on_overtaken(Position end, std::uint32_t rail);
  void abandon(std::uint32_t rail);

  bool has_losses() const { return lost_ != 0; }
  /// The earliest lost packet, which then waits for `on_sent`. Needs `has_losses`.
  Position take_lost();
  bool wants_repair(Position position) const;

  /// The last request, or response, that is expected by this rail. It is about to be repeated
  /// there, and either copy will show what was lost before it.
  std::optional<Position> choose_probe(std::uint32_t rail, bool awaits_data);

 private:
  enum class Fate : std::uint8_t { flying, lost, repairing, arrived };
  using Index = std::uint16_t;
  static constexpr Index kNone = 0xffff;

  /// Those that are flying form a list for each rail and direction, in the order of sending.
  struct Entry {
    std::uint64_t serial;
    Index previous;
    Index next;
    std::uint8_t rail;
    bool awaits_data;
    bool ambiguous;  ///< An earlier copy may be the one that arrives.
    Fate fate;
  };
  struct List {
    Index first = kNone;
    Index last = kNone;
  };
  struct Tally {
    std::array<List, 2> lists{};  ///< By `awaits_data`.
    std::uint32_t flying = 0;
    std::uint32_t arrived = 0;  ///< These two count from the last time that the window was cut.
    std::uint32_t lost = 0;
    std::uint64_t cut_at = 0;  ///< The serial of the first packet after that.
  };

  bool tracks(Position position) const { return position - first_ < end_ - first_; }
  Position position_of(Index index) const { return first_ + (index - first_) % kMaxWindow; }
  List& list_of(std::uint32_t rail, bool awaits_data) {
    return tallies_[rail].lists[awaits_data ? 1 : 0];
  }
  void leave(Entry& entry, Fate fate);
  bool arrive(Position position, Time now);
  void lose(Position position);
  void lose_before(const Entry& witness, bool awaits_data);

  Rails& rails_;
  base::Slots<Entry> entries_{kMaxWindow};
  std::array<Tally, kMaxRails> tallies_{};
  Position first_ = 0;
  Position end_ = 0;
  Position held_until_ = 0;      ///< Every request before this has arrived.
  Position first_lost_ = 0;      ///< None before this is lost.
  Position troubled_until_ = 0;  ///< None from here has been sent twice.
  std::uint64_t serial_ = 0;
  std::uint32_t lost_ = 0;
  bool active_ = false;
};

}  // namespace wv::transport
