#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "nic/deferred_source.hpp"
#include "nic/endpoint.hpp"
#include "nic/kernel_source.hpp"
#include "nic/submitter.hpp"

namespace wv::nic {

/// What a queue is to its lane on any path: its sources of work, and the words through which
/// posters learn what became of it. Calls need the lane's lock unless they say otherwise.
class QueueEnd : public Endpoint {
 public:
  // These need no lock.
  const QueueOptions& options() const { return options_; }
  Duration timeout() const;
  Duration peer_timeout() const;
  WorkSource& host_work() { return host_; }
  const detail::QueueHost& host_status() const { return host_status_; }
  const detail::ReceiveResult& host_result(std::uint64_t ticket) const;
  /// A CPU thread is waiting. Returns whether the lane should now be rung, to check on the peer.
  bool note_waiting(Time now);

  void attach(const KernelPort& port);
  KernelSource* accept(const SlotRing::Slot& slot) final;
  KernelSource* kernel() final { return kernel_.get(); }
  /// Looks at what kernels have left for the NIC. Returns whether `advance` has something to do.
  bool check_kernels();

  /// Null until `allow_deferral`, which returns whether this is the first call.
  DeferredSource* deferred() const { return deferred_.get(); }
  bool allow_deferral();
  /// Starts the deferred work that is due. Returns as `check_kernels`.
  bool fire_deferred(Time now);
  /// The latest time for the next `fire_deferred`, unless a counter changes.
  Time deferred_deadline() const;

  /// Whether closing now would lose an operation, or an acknowledgement that the peer needs.
  virtual bool has_unfinished_work() const = 0;
  /// Changes whenever the peer takes more of this end's work.
  virtual std::uint64_t progress() const = 0;
  virtual QueueCounters counters() const = 0;
  virtual QueueInfo info() const = 0;

 protected:
  QueueEnd(const Settings& settings, const memory::RegionTable& regions, memory::JobQueue& jobs,
           std::uint32_t number, const QueueOptions& options);

  /// Hands over what the sources have posted. Returns whether there was anything.
  template <class QueuePair>
  bool submit(Submitter<QueuePair>& submitter) {
    // Whoever goes first may take all the room, so it goes second next time.
    bool submitted = deferred_ && (deferred_first_ = !deferred_first_) &&
                     submitter.submit(deferred_->work(), Origin::deferred);
    const Origin second = first_ == Origin::host ? Origin::kernel : Origin::host;
    for (const Origin origin : {first_, second}) {
      if (origin == Origin::kernel && !kernel_) continue;
      if (!submitter.submit(origin == Origin::host ? host_ : kernel_->work(), origin)) continue;
      if (origin != second) first_ = second;
      submitted = true;
    }
    return (deferred_ && submitter.submit(deferred_->work(), Origin::deferred)) || submitted;
  }

  /// Tells posters of the completions, and then of the failure. Returns whether there was news.
  bool publish(transport::CompletionQueue& completions, Status failure);

  /// Whether anyone has been waiting since the last call.
  bool somebody_waits() {
    if (!somebody_waits_.load(std::memory_order_relaxed)) return false;
    somebody_waits_.store(false, std::memory_order_relaxed);
    return true;
  }
  Duration keepalive_period() const;
  bool failure_seen() const { return failure_seen_; }
  bool has_unfinished_sends() const;
  bool has_results_to_deliver() const { return kernel_ && kernel_->has_results_to_deliver(); }

 private:
  void take(const transport::Completion& completion);
  bool report_to(WorkSource& source, Status failure);
  void on_failure(Status cause);

  const Settings& settings_;
  const memory::RegionTable& regions_;
  memory::JobQueue& jobs_;
  const QueueOptions options_;

  detail::QueueHost host_status_{};
  WorkSource host_;
  base::Slots<detail::ReceiveResult> host_results_;
  std::unique_ptr<KernelSource> kernel_;
  std::unique_ptr<DeferredSource> deferred_;

  std::atomic<Time> next_ring_{};
  std::atomic<bool> somebody_waits_{false};
  Origin first_ = Origin::host;
  bool deferred_first_ = false;
  bool failure_seen_ = false;
};

}  // namespace wv::nic
