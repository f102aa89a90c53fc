#pragma once

#include <atomic>
#include <mutex>

#include "nic/host_waiter.hpp"
#include "nic/path.hpp"
#include "nic/progress.hpp"

namespace wv::nic {

class RocePath;

/// A queue of the software NIC as the application's threads see it.
class RoceQueue final : public PathQueue {
 public:
  /// Takes over a connection of that lane, and removes it when destroyed.
  RoceQueue(RocePath& path, Progress& progress, Connection& connection);
  RoceQueue(const RoceQueue&) = delete;
  RoceQueue& operator=(const RoceQueue&) = delete;
  ~RoceQueue() override;

  Address address() const override;
  void connect(const Address& peer) override;
  void attach(const KernelPort& port) override;

  Ticket post(const Operation& operation) noexcept override;
  Ticket post(const Operation& operation, std::span<const Span> local) noexcept override;
  ReceiveTicket receive(std::span<const Span> to) noexcept override;

  Status wait(Ticket ticket, Timeout timeout) noexcept override;
  Received wait(ReceiveTicket ticket, Timeout timeout) noexcept override;
  Status wait(Signal signal, std::uint64_t value, Timeout timeout) noexcept override;
  Status wait_all(Timeout timeout) noexcept override;

  Status status() const noexcept override;
  QueueInfo info() const override;
  QueueCounters counters() const override;
  std::vector<WaitReport> wait_reports() const override;

 private:
  /// One kind of work, as its posters share it.
  struct Door {
    std::mutex mutex;
    std::uint64_t room_until = 0;  ///< Tickets below this are known to fit.
  };

  Ticket enqueue(detail::Descriptor descriptor, std::span<const Span> local) noexcept;
  Status wait_for_room(bool receive, std::uint64_t ticket) noexcept;
  std::uint64_t completed(bool receive) const noexcept;
  std::uint32_t issuer() const { return detail::issuer_of(connection_.identity().number, false); }
  void linger() noexcept;

  RocePath& path_;
  Progress& progress_;
  Connection& connection_;
  HostWaiter waiter_;
  Door sends_;
  Door receives_;
  std::mutex connecting_;
  std::atomic<bool> connected_{false};
  std::atomic<bool> turned_away_{false};
  std::atomic<const detail::QueueHost*> kernels_{nullptr};
};

}  // namespace wv::nic
