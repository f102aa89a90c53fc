// The contenders. Both ranks make and destroy them together.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "ranks/nccl.hpp"
#include "relay.hpp"

class Exchange {
 public:
  virtual ~Exchange() = default;

  /// In stream order, sends the outbox and receives the peer's into the next turn's inbox.
  virtual void enqueue(int turn) = 0;
  /// What has failed, or nothing.
  virtual std::string fault() const { return ""; }
  /// Anything that helps to explain its time.
  virtual std::string remark() const { return ""; }
};

/// It has a NIC of its own, with a lane for each queue, so no thread of ours outlives it.
std::unique_ptr<Exchange> warpverbs_exchange(const Relay& relay, std::size_t size, int queues);

std::unique_ptr<Exchange> staged_mpi_exchange(const Relay& relay, std::size_t size);

std::unique_ptr<Exchange> nccl_exchange(const Nccl& nccl, const Relay& relay, std::size_t size);
