// What the flags ask for: one run for each size of cluster and each kind of congestion control.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "sim/flags.hpp"
#include "sim/scenarios.hpp"

namespace wv::cli::simulator {

enum class Scenario : std::uint8_t { incast, all_to_all, rails };
enum class Control : std::uint8_t { dcqcn, dcqcn_scaled, none };

inline constexpr auto kScenarios =
    std::to_array<std::string_view>({"incast", "all-to-all", "rails"});
inline constexpr auto kControls =
    std::to_array<std::string_view>({"dcqcn", "dcqcn-scaled", "none"});
inline constexpr auto kRecoveries =
    std::to_array<std::string_view>({"selective-repeat", "go-back-n"});
inline constexpr auto kMarkingPlaces = std::to_array<std::string_view>({"departure", "arrival"});

inline std::string_view name(Scenario value) { return kScenarios[static_cast<std::size_t>(value)]; }
inline std::string_view name(Control value) { return kControls[static_cast<std::size_t>(value)]; }

struct Run {
  sim::Model model;
  Control control = Control::dcqcn;
  std::uint32_t senders = 0;
  double packets = 0;  ///< About how many it will simulate.
  sim::Report report{};
};

struct Study {
  Scenario scenario = Scenario::incast;
  sim::Incast incast;
  sim::AllToAll all_to_all;
  std::vector<Run> runs;  ///< At least one. They differ only in their hosts and control.

  bool is_incast() const { return scenario == Scenario::incast; }
};

/// Throws `Error` for flags that are wrong, do not go together, or ask for too much.
Study plan_study(const SimFlags& flags);

}  // namespace wv::cli::simulator
