#pragma once

#include <sys/uio.h>

#include <array>
#include <span>

#include "link/batch.hpp"
#include "link/capture.hpp"

namespace wv::link {

/// Gives batches their ICRCs, and hands them to the kernel. One thread at a time.
class Transmitter {
 public:
  /// `capture` may be null, and must outlive it.
  Transmitter(bool batching, Capture* capture) : batching_(batching), capture_(capture) {}

  /// Fills in the batch's outcome.
  void send(Batch& batch);
  bool batching() const { return batching_; }

 private:
  using Entries = std::span<const Batch::Entry>;
  struct Classed {
    int socket = -1;
    TrafficClass traffic_class;
  };

  void classify(const Route& route);
  int transmit(Batch& batch, Entries entries);
  void account(Batch& batch, Entries entries, int error);
  void send_singly(Batch& batch, Entries entries);

  bool batching_;
  Capture* capture_;
  std::array<Classed, kMaxLanes + 1> sockets_{};  ///< The class that each of a link's is set to.
  std::array<iovec, 2 * kMaxBatchPackets + 1> pieces_{};
};

}  // namespace wv::link
