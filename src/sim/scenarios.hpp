// The traffic that can be simulated, and what is measured. The same input gives the same figures.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

#include "sim/cluster.hpp"
#include "sim/model.hpp"

namespace wv::sim {

/// Every other host writes to host 0 without end, over all its rails.
struct Incast {
  Duration warm_up = std::chrono::milliseconds(100);   ///< From the last sender's start.
  Duration duration = std::chrono::milliseconds(100);  ///< The measured time, after that.
  Duration stagger{};                                  ///< Between the starts of two senders.
  Duration receiver_pause{};  ///< Host 0 pauses its links for so long, once the warm-up is over.
};

/// Every endpoint writes `size` bytes to each endpoint on another host. In round k it writes to
/// the k-th next, and it opens a round's connection only when an earlier one has finished.
struct AllToAll {
  std::uint64_t size = 64 << 10;
  std::uint32_t rounds_at_once = 4;
  bool striped = false;  ///< An endpoint is a host with all its rails, and otherwise one NIC.
};

/// The whole run, in equal steps; the last may be shorter.
struct Sample {
  double end = 0;                        ///< Seconds.
  std::vector<std::uint64_t> delivered;  ///< Payload so far, by sender.
  std::uint64_t deepest_queue = 0;       ///< Within the step.
};

/// Rates are bytes a second. The measured time is all of an all-to-all, to its last completion.
struct Report {
  double measured_from = 0;  ///< Seconds.
  double measured_until = 0;
  double capacity = 0;     ///< Of the links to the incast's receiver, or of one endpoint.
  double goodput = 0;      ///< Payload placed in order, over the same links.
  double utilization = 0;  ///< That payload with its framing, as a share of the capacity.
  std::vector<double> sender_goodput;
  double fairness = 0;  ///< Jain's index of those.
  double mean_queue = 0;
  std::uint64_t deepest_queue = 0;
  std::uint64_t measured_pauses = 0;

  // These cover the warm-up too.
  std::uint64_t deepest_queue_ever = 0;
  FabricCounters fabric;
  TransportCounters transport;
  std::vector<Sample> samples;
};

/// Is told now and then how much is done, from 0 to 1.
using Progress = std::function<void(double)>;

// Each throws `Error` if a connection fails or a message is not delivered as it should be.
Report simulate(const Model& model, const Incast& incast, const Progress& progress = {});
Report simulate(const Model& model, const AllToAll& all_to_all, const Progress& progress = {});

}  // namespace wv::sim
