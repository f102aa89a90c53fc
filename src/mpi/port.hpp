// The pinned memory through which one queue's messages reach a GPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "gpu/runtime.hpp"
#include "mpi/transfer.hpp"

namespace wv::mpi {

/// The engine's end of a chute.
class Feeder {
 public:
  explicit Feeder(gpu::Chute& chute) : chute_(chute) {}

  /// Whether a kernel is waiting, and has not been released.
  bool is_open() const { return detail::acquire(&chute_.reached) > released_; }
  bool is_empty() const { return detail::acquire(&chute_.placed) == posted_; }
  bool is_abandoned() const { return detail::acquire(&chute_.abandoned) != 0; }
  bool has_left(std::uint64_t wait) const { return detail::acquire(&chute_.left) >= wait; }
  std::uint64_t posted() const { return posted_; }
  std::uint64_t released() const { return released_; }

  /// Copies as many of the bytes as there is room for, and returns how many.
  std::size_t feed(const gpu::Strided& to, std::uint32_t offset, std::span<const std::byte> bytes);
  void release(std::uint64_t wait) { released_ = wait; }

  /// Shows the kernel what has been fed and released.
  void publish(Time time);

 private:
  gpu::Chute& chute_;
  std::uint64_t posted_ = 0;
  std::uint64_t released_ = 0;
};

/// Its counts go on from one queue to the next, since a kernel cannot reset them.
class Port {
 public:
  explicit Port(gpu::Runtime& runtime);

  // For the application's threads, one at a time. They throw `Error` if CUDA refuses.

  gpu::Device& device() const { return runtime_.device(); }
  int ordinal() const { return runtime_.ordinal(); }
  std::uint64_t next_batch() { return ++batches_; }

  /// Launches the kernels that pack the batch's sends and then trigger it, and points the sends at
  /// their packed bytes. The staging of batches up to `reusable` may be overwritten.
  void launch_start(Batch& batch, std::uint64_t reusable, CudaStream stream);

  /// Returns the number of the wait.
  std::uint64_t launch_wait(ChuteIndex chute, Duration patience, CudaStream stream);
  std::uint64_t waits(ChuteIndex chute) const { return waits_[chute]; }
  std::uint64_t batches() const { return batches_; }

  // For any thread.

  const gpu::Chute& chute(std::size_t index) const { return shared_.chutes[index]; }
  bool has_triggered(const Batch& batch) const;

  // For the engine.

  Feeder& feeder(std::size_t chute) { return feeders_[chute]; }

 private:
  struct Shared {
    detail::Word packed[gpu::Packing::kMostBlocks];
    gpu::Chute chutes[kChutes];
  };
  struct Staging {
    std::byte* bytes = nullptr;
    std::size_t size = 0;
    std::size_t used = 0;
    std::uint64_t last_batch = 0;
  };
  std::byte* stage(std::size_t size, std::uint64_t batch, std::uint64_t reusable);
  Staging& add_staging(std::size_t size);

  gpu::Runtime& runtime_;
  Shared& shared_;
  std::vector<Staging> staging_;
  std::uint64_t batches_ = 0;
  std::array<std::uint64_t, kChutes> waits_{};
  std::array<Feeder, kChutes> feeders_;
};

/// One GPU's ports. They are handed round, since freeing pinned memory waits for kernels.
class PortPool : public std::enable_shared_from_this<PortPool> {
 public:
  explicit PortPool(std::shared_ptr<gpu::Runtime> runtime) : runtime_(std::move(runtime)) {}

  /// Drop it only when no kernel will use it any more.
  std::shared_ptr<Port> take();

 private:
  const std::shared_ptr<gpu::Runtime> runtime_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Port>> spare_;
};

}  // namespace wv::mpi
