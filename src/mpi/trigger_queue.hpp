// The application's side of a queue. It knows nothing of MPI's own types.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "mpi/engine.hpp"
#include "mpi/transfer.hpp"

namespace wv::mpi {

/// Any thread may call it. Calls that are refused throw `Error` and change nothing.
class TriggerQueue {
 public:
  /// For the streams of that GPU, or without one for the CPU, which ignores `stream` arguments.
  TriggerQueue(Engine& engine, std::optional<int> gpu, Fate fate = nullptr);

  /// Whether the memory is the GPU's. Throws if this queue cannot use it.
  bool is_on_gpu(const gpu::Strided& memory);

  /// Returns the count of starts that must be passed for it to have been started.
  std::uint64_t add(std::shared_ptr<Transfer> transfer);
  bool has_started(std::uint64_t starts_before) const { return starts_.load() > starts_before; }

  void require_uncaptured(CudaStream stream) const;
  void start(CudaStream stream);
  /// A CPU queue blocks, and calls `meanwhile` as it does.
  void wait(CudaStream stream, const std::function<void()>& meanwhile);

  /// Whether a transfer has ended and its data is in place. It gets there by being asked, even if
  /// the stream does not wait for it.
  bool poll(const Transfer& transfer, std::uint64_t starts_before);
  /// Of one that has been polled to its end.
  FailurePointer outcome(const Transfer& transfer) const;
  /// The application has completed a transfer's request. Call it once for each.
  void note_collected(std::uint64_t starts_before);

  /// Transfers that have not ended.
  std::size_t pending() const;
  /// Whether no stream has work of it left.
  bool is_drained() const;
  bool has_gpu() const { return chutes_[kStreamChute] != nullptr; }
  void close();

  Schedule& schedule() const { return *schedule_; }

  /// While one lives, the queue's timeout runs.
  class Waiting {
   public:
    explicit Waiting(const TriggerQueue& queue) : schedule_(queue.schedule_) {
      schedule_->host_waiters.fetch_add(1);
    }
    Waiting(const Waiting&) = delete;
    Waiting& operator=(const Waiting&) = delete;
    ~Waiting() { schedule_->host_waiters.fetch_sub(1); }

   private:
    std::shared_ptr<Schedule> schedule_;
  };

 private:
  bool is_placed(const Transfer& transfer) const;
  void help(const Transfer& transfer, std::uint64_t starts_before);
  Duration patience() const;

  Engine& engine_;
  mutable std::mutex mutex_;
  std::shared_ptr<Port> port_;  ///< Until it is closed.
  std::array<const gpu::Chute*, kChutes> chutes_{};
  std::shared_ptr<Schedule> schedule_;
  std::vector<std::shared_ptr<Transfer>> enqueued_;
  std::atomic<std::uint64_t> starts_{0};
  std::uint64_t starts_waited_for_ = 0;
  /// Transfers started since the last wait, less those completed through their requests.
  std::size_t uncollected_ = 0;
  /// Requests completed all that was started before anything more was enqueued.
  bool round_collected_ = false;
  std::uint64_t last_batch_ = 0;
  std::uint64_t batch_waited_for_ = 0;
  /// Asking CUDA costs more than all the rest of an enqueue. Memory cannot be freed while an
  /// enqueued transfer names it, so what was found for those holds until a start.
  std::vector<gpu::Location> allocations_;
  gpu::Location last_found_;
  Time next_health_check_{};
  std::atomic<bool> gpu_failed_{false};
};

}  // namespace wv::mpi
