// Virtual time and chance.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <queue>
#include <vector>

namespace wv::sim {

/// Since the start. A short frame takes under 2 ns on a fast link.
using Instant = std::chrono::duration<std::int64_t, std::pico>;

inline double seconds(Instant time) { return std::chrono::duration<double>(time).count(); }

/// SplitMix64, because the standard's distributions differ between libraries.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
  }
  double fraction() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  bool chance(double probability) { return probability > 0 && fraction() < probability; }

 private:
  std::uint64_t state_;
};

enum class Happening : std::uint32_t { pause, resume, port_free, arrival, deadline };

struct Event {
  Instant time;
  Happening what;
  std::uint32_t subject;  ///< A port, a frame or one end of a connection.

  /// A total order, so that a run does not depend on how a heap breaks ties.
  bool operator>(const Event& other) const {
    if (time != other.time) return time > other.time;
    return what != other.what ? what > other.what : subject > other.subject;
  }
};

class Agenda {
 public:
  Instant now() const { return now_; }

  void add(Instant time, Happening what, std::uint32_t subject) {
    const bool distant = what == Happening::deadline && time - now_ > std::chrono::milliseconds(1);
    (distant ? timeouts_ : soon_).push({time, what, subject});
  }

  bool empty() const { return soon_.empty() && timeouts_.empty(); }

  /// Moves to the next event and takes it, or else moves to `limit`.
  bool take(Instant limit, Event& event) {
    Heap& heap =
        soon_.empty() || (!timeouts_.empty() && soon_.top() > timeouts_.top()) ? timeouts_ : soon_;
    if (heap.empty() || heap.top().time > limit) {
      now_ = limit;
      return false;
    }
    event = heap.top();
    heap.pop();
    now_ = event.time;
    return true;
  }

 private:
  using Heap = std::priority_queue<Event, std::vector<Event>, std::greater<>>;
  Heap soon_;
  Heap timeouts_;  ///< Many, and nearly all overtaken, so they stay out of the packets' way.
  Instant now_{};
};

}  // namespace wv::sim
