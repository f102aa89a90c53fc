// The ways to move a large buffer. Both ranks make and destroy them together.
#pragma once

#include <cstddef>
#include <memory>

#include "common/cuda.hpp"
#include "ranks/nccl.hpp"

inline constexpr int kSender = 0;

/// The GPU memory and stream of one rank: a source, then a signal and the targets. Each timed
/// transfer has a target of its own, so that they can run back to back and all be checked.
struct Buffers {
  static constexpr std::size_t kSignalRoom = 4096;

  std::size_t signal() const { return size; }
  std::size_t target(int index) const { return size + kSignalRoom + index * size; }
  std::size_t bytes() const { return target(targets); }
  std::byte* at(std::size_t offset) const { return static_cast<std::byte*>(memory.get()) + offset; }

  int rank;
  std::size_t size;
  int targets;
  Owned<void*> memory = gpu_memory(bytes());
  Owned<cudaStream_t> stream = make_stream();
};

class Contender {
 public:
  virtual ~Contender() = default;

  /// This rank's part in filling a target. It is over when the stream has drained.
  virtual void enqueue(int target) = 0;
  /// Throws if a transfer has failed.
  virtual void check_status() const {}
};

/// It has a NIC of its own, with a lane for each queue, so no thread of ours outlives it.
std::unique_ptr<Contender> queue_group(const Buffers& buffers, int queues);
std::unique_ptr<Contender> staged_mpi(const Buffers& buffers, std::size_t chunk);
std::unique_ptr<Contender> nccl_send(const Buffers& buffers, const Nccl& nccl);
/// Unlike the others, it fills the targets of both ranks, with the sum of their sources.
std::unique_ptr<Contender> nccl_all_reduce(const Buffers& buffers, const Nccl& nccl);
