#pragma once

#include <atomic>
#include <mutex>

#include "nic/host_waiter.hpp"
#include "nic/path.hpp"
#include "nic/progress.hpp"

namespace wv::nic {

class LanePath;

/// A queue on a lane, as the application's threads see it.
class LaneQueue : public PathQueue {
 public:
  /// Takes over a connection of that lane, and removes it when destroyed.
  LaneQueue(LanePath& path, Progress& progress, QueueEnd& connection);
  LaneQueue(const LaneQueue&) = delete;
  LaneQueue& operator=(const LaneQueue&) = delete;
  ~LaneQueue() override;

  void connect(const Address& peer) override;
  void close() noexcept override;
  void attach(const KernelPort& port) override;

  Ticket post(const Operation& operation) noexcept override;
  Ticket post(const Operation& operation, std::span<const Span> local) noexcept override;
  ReceiveTicket receive(std::span<const Span> to) noexcept override;

  Status wait(Ticket ticket, Timeout timeout) noexcept override;
  Received wait(ReceiveTicket ticket, Timeout timeout) noexcept override;
  Status wait(Signal signal, std::uint64_t value, Timeout timeout) noexcept override;
  Status wait_all(Timeout timeout) noexcept override;

  void allow_deferral() override;
  Status defer(const Deferral& deferral) noexcept override;
  std::uint64_t cancel(const Tally& tally) noexcept override;
  void watch(Tally& tally) override;

  Status status() const noexcept override;
  QueueInfo info() const override;
  QueueCounters counters() const override;
  std::vector<WaitReport> wait_reports() const final;

 private:
  /// One kind of work, as its posters share it.
  struct Door {
    std::mutex mutex;
    std::uint64_t room_until = 0;  ///< Tickets below this are known to fit.
  };

  /// Connects it, or throws `Error`.
  virtual void establish(const Address& peer) = 0;

  Ticket enqueue(detail::Descriptor descriptor, std::span<const Span> local) noexcept;
  Status wait_for_room(bool receive, std::uint64_t ticket) noexcept;
  std::uint64_t completed(bool receive) const noexcept;
  std::uint32_t issuer() const { return detail::issuer_of(connection_.number(), false); }
  template <class Change>
  auto change_deferred(const Change& change);
  void linger() noexcept;
  void fail(Status cause) noexcept;

  LanePath& path_;
  Progress& progress_;
  QueueEnd& connection_;
  HostWaiter waiter_;
  Door sends_;
  Door receives_;
  std::mutex connecting_;
  std::atomic<bool> connected_{false};
  std::atomic<bool> turned_away_{false};
  std::atomic<const detail::QueueHost*> kernels_{nullptr};
};

}  // namespace wv::nic
