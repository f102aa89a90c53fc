// Decides what happens to each packet under fault injection. It has no I/O and no clock.
#pragma once

#include <cstdint>
#include <optional>
#include <random>

#include "warpverbs/settings.hpp"

namespace wv::link {

/// A dropped packet suffers nothing else; the other faults combine.
struct Fate {
  bool drop = false;
  bool reorder = false;
  bool duplicate = false;
  std::optional<std::uint32_t> corrupt;  ///< The bit to flip, modulo the packet's bits.

  bool operator==(const Fate&) const = default;
};

/// The same seed and stream give the same fates on every platform.
class FaultDice {
 public:
  /// `stream` tells apart the users of one seed, such as lanes.
  explicit FaultDice(const Faults& faults, std::uint64_t stream = 0)
      : faults_(faults), random_(faults.seed ^ (stream * 0x9e3779b97f4a7c15)) {}

  Fate roll() {
    if (chance(faults_.drop)) return {.drop = true, .corrupt = std::nullopt};
    Fate fate;
    fate.reorder = chance(faults_.reorder);
    fate.duplicate = chance(faults_.duplicate);
    if (chance(faults_.corrupt)) fate.corrupt = static_cast<std::uint32_t>(random_());
    return fate;
  }

 private:
  // The standard fixes what an engine yields, but not what a distribution does.
  bool chance(double probability) {
    return static_cast<double>(random_() >> 11) * 0x1p-53 < probability;
  }

  Faults faults_;
  std::mt19937_64 random_;
};

}  // namespace wv::link
