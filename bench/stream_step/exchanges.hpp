// The contenders. Both ranks make and destroy them together.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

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

/// NCCL on loopback sockets, loaded at run time.
class Nccl {
 public:
  explicit Nccl(int rank);
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl();

  /// Empty if both ranks have it.
  const std::string& why_absent() const { return why_absent_; }
  std::string version() const;
  std::unique_ptr<Exchange> exchange(const Relay& relay, std::size_t size) const;

 private:
  struct Library;
  class SendReceive;
  std::unique_ptr<Library> library_;
  std::string why_absent_;
};
