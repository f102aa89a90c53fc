// DCQCN's sender (Zhu et al., SIGCOMM 2015). docs/sim.md shows how it behaves.
#pragma once

#include <chrono>
#include <cstdint>

#include "base/clock.hpp"
#include "transport/rate_control.hpp"

namespace wv::transport {

/// Rates are bytes a second on the wire. The defaults are the paper's, for 40 Gb/s; the hyper step
/// and the least rate are those of its authors' simulator.
struct DcqcnParameters {
  /// Zero if it is unknown. The sender is then unpaced until a notification comes, starts from the
  /// rate that it observes, and derives all the values below from that rate, the packet size and
  /// the round trip. A long time without notifications makes it unpaced again.
  double line_rate = 0;

  double gain = 1.0 / 256;                                  ///< g.
  Duration alpha_timer = std::chrono::microseconds(55);     ///< K.
  Duration increase_timer = std::chrono::microseconds(55);  ///< T.
  std::uint64_t byte_counter = 10'000'000;                  ///< B.
  std::uint32_t fast_recovery_steps = 5;                    ///< F.
  double additive_step = 40e6 / 8;                          ///< R_AI.
  double hyper_step = 200e6 / 8;                            ///< R_HAI.
  double least_rate = 100e6 / 8;  ///< Or a 400th of the line rate, if that is less.
};

/// Throws `Error` for a parameter that is out of range.
MakeRateControl dcqcn(const DcqcnParameters& parameters);

}  // namespace wv::transport
