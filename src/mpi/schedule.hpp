// The engine's side of a queue: its starts and waits, in the order of its stream.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "mpi/port.hpp"
#include "mpi/transfer.hpp"

namespace wv::mpi {

class Engine;

/// Queues that share one fail together. Only the engine's thread looks inside.
using Fate = std::shared_ptr<FailurePointer>;

/// After any failure but a truncation, all its transfers fail with the same cause, so that the
/// stream runs through and nothing computed from missing data is passed on.
class Schedule {
 public:
  /// A CPU queue has no port.
  Schedule(Engine& engine, std::shared_ptr<Port> port, Fate fate)
      : engine_(engine), fate_(std::move(fate)), port_(std::move(port)) {}

  // For the application's threads.

  std::atomic<std::size_t> unfinished{0};     ///< Transfers that have been started.
  std::atomic<std::uint64_t> finished_to{0};  ///< All the batches up to this number have ended.
  std::atomic<int> host_waiters{0};

  /// One that no request has reported, once. `even_with_request` is for the queue's last call.
  FailurePointer take_unreported(bool even_with_request);

  // For the engine's thread.

  void add(std::shared_ptr<Batch> batch);
  /// The stream's wait of this number covers the batches up to `batch`.
  void add_wait(std::uint64_t number, std::uint64_t batch) { waits_.push_back({number, batch}); }
  void add_side_wait(std::uint64_t number) { last_waits_[kSideChute] = number; }
  void fail(const FailurePointer& cause);
  /// Fails everything without waiting for the stream, and lets all its waits pass.
  void abandon(const FailurePointer& cause);
  void close() { closed_ = true; }

  /// Returns whether anything moved.
  bool advance(Time time);
  bool is_idle() const;
  /// Gives up the port, if the queue has been closed and its stream is done with it.
  bool retire();

  // For peers.

  void place(Transfer& receive, std::uint32_t offset, std::span<const std::byte> bytes);
  /// All of its message has been placed.
  void arrive(Transfer& receive);
  void end(Transfer& transfer, FailurePointer cause);
  void note_progress() { progressed_ = true; }

 private:
  struct Wait {
    std::uint64_t number = 0;
    std::uint64_t batch = 0;
  };
  /// Bytes for the GPU that came while no kernel could take them.
  struct Held {
    Transfer* receive = nullptr;
    std::uint32_t offset = 0;
    std::size_t fed = 0;
    std::vector<std::byte> bytes;
  };

  void begin(Transfer& transfer);
  void begin_puts(Transfer& exposure);
  void withdraw(Transfer& transfer);
  void withdraw_all();
  void complete(Transfer& receive);
  std::size_t feed(Transfer& receive, std::uint32_t offset, std::span<const std::byte> bytes);
  void feed_held();
  void retire_batches();
  void serve_kernels(Time time);
  void keep_deadline(Time time);

  Engine& engine_;
  const Fate fate_;
  std::shared_ptr<Port> port_;
  std::deque<std::shared_ptr<Batch>> batches_;
  std::size_t triggered_ = 0;  ///< The first so many of them.
  std::deque<Wait> waits_;
  std::array<std::uint64_t, kChutes> last_waits_{};
  std::deque<Held> held_;
  std::vector<Transfer*> exposures_;  ///< Whose lists have come.
  Time stalled_since_ = kNever;
  bool progressed_ = false;
  bool withdrawn_ = false;
  bool abandoned_ = false;
  bool closed_ = false;
  FailurePointer failure_;

  std::mutex mutex_;  ///< For the list below.
  std::vector<std::shared_ptr<Transfer>> failed_;
};

}  // namespace wv::mpi
