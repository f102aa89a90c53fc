#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "perf/case.hpp"
#include "warpverbs/settings.hpp"

namespace wv::cli {

/// What the initiator measured. A figure that does not apply to the test is absent.
struct Figures {
  double seconds = 0;
  std::optional<double> gb_per_s, mops;
  std::optional<double> mean_us, p50_us, p99_us;  ///< One way for a ping-pong, else the round trip.
  double packets_per_call = 0;
  std::uint64_t retransmitted_packets = 0;
  std::uint64_t rnr_naks = 0;
  std::uint64_t mover_launches = 0;
};

struct Result {
  Case spec;
  Path path = Path::roce;
  std::uint32_t mtu = 0;
  std::uint32_t lanes = 0;
  Figures figures;
  double cpu_seconds = 0;  ///< Of all the threads of this process, over the timed pass.
  bool verified = false;
};

/// The results of one test, with a row for each size and queue count and posters side by side.
std::string format_table(std::span<const Result> results);

/// The main figures in a few words, for a progress line.
std::string summarise(const Figures& figures);

}  // namespace wv::cli
