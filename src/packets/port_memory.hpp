// The memory that a port shares with kernels and CPU threads.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "gpu/runtime.hpp"
#include "packets/sockets.hpp"
#include "warpverbs/detail/packet_layout.hpp"

namespace wv::packets {

/// All of it is zeroed, and lasts as long as this does.
class PortMemory {
 public:
  /// Without a runtime it is for CPU threads only.
  PortMemory(std::shared_ptr<gpu::Runtime> runtime, std::chrono::nanoseconds timeout)
      : runtime_(std::move(runtime)), timeout_(static_cast<detail::Word>(timeout.count())) {}

  bool has_gpu() const { return runtime_ != nullptr; }

  template <class T>
  T* allocate(std::size_t count = 1, MemoryKind kind = MemoryKind::pinned) {
    const std::size_t size = (count * sizeof(T) + 127) / 128 * 128;
    blocks_.push_back(has_gpu() ? runtime_->borrow(kind, size) : map_memory(size));
    return static_cast<T*>(blocks_.back().get());
  }

  detail::PacketEnd make_end(RunsOn runs_on) {
    const bool on_gpu = runs_on == RunsOn::gpu;
    return {allocate<detail::Word>(1, on_gpu ? MemoryKind::gpu : MemoryKind::pinned),
            on_gpu ? runtime_->state() : nullptr, timeout_, runs_on};
  }

 private:
  const std::shared_ptr<gpu::Runtime> runtime_;
  const detail::Word timeout_;
  std::vector<std::shared_ptr<void>> blocks_;
};

/// The application's end of a queue. Both kinds are made ahead, since a CUDA call may have to wait
/// for the kernels that are running by the time that one is asked for.
struct QueueEnd {
  explicit QueueEnd(PortMemory& memory)
      : on_cpu(memory.make_end(RunsOn::cpu)),
        on_gpu(memory.has_gpu() ? memory.make_end(RunsOn::gpu) : detail::PacketEnd()) {}

  detail::PacketEnd on_cpu;
  detail::PacketEnd on_gpu;
  std::optional<RunsOn> chosen;
};

/// A count that one thread raises and any thread reads.
class Count {
 public:
  void add(std::uint64_t amount) { __atomic_store_n(&value_, value_ + amount, __ATOMIC_RELAXED); }
  std::uint64_t get() const { return detail::peek(&value_); }

 private:
  detail::Word value_ = 0;
};

}  // namespace wv::packets
