#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "sim/agenda.hpp"
#include "sim/fabric.hpp"
#include "sim/transfer.hpp"

namespace wv::sim {

struct TransportCounters {
  std::uint64_t packets = 0;  ///< Of every kind, from all NICs.
  std::uint64_t notifications = 0;
  std::uint64_t retransmitted_packets = 0;
  std::uint64_t timeouts = 0;
};

/// Hosts on a fabric: it carries the packets of their transfers and keeps their deadlines.
class Cluster final : Fabric::Edge {
 public:
  /// `rails` NICs from `from` on, each to its like from `to` on.
  struct Route {
    std::uint32_t from = 0;
    std::uint32_t to = 0;
    std::uint32_t rails = 1;
  };
  /// Is told the account of a transfer that has finished. It may start others.
  using OnFinish = std::function<void(std::uint32_t account)>;

  /// Each of the accounts adds up what its transfers deliver.
  Cluster(const Model& model, std::uint32_t accounts, std::uint32_t most_transfers,
          OnFinish on_finish = {});

  void start(std::uint32_t account, const Route& route, std::uint64_t size);

  /// Runs until `limit`, or until the last transfer finishes.
  void run_until(Instant limit);

  Instant now() const { return agenda_.now(); }
  bool busy() const { return connections_.size() != unused_.size(); }
  Fabric& fabric() { return fabric_; }
  const std::vector<std::uint64_t>& delivered() const { return delivered_; }
  TransportCounters counters() const;

 private:
  /// Twice the index of a connection for its sender, and one more for its receiver.
  using EndId = std::uint32_t;
  static constexpr EndId kNobody = UINT32_MAX;

  struct End {
    Instant wakes_at = Instant::max();
    Instant wakes_for = Instant::max();  ///< The deadline, which a host may serve late.
    std::uint32_t awaited_rails = 0;     ///< A bit for each rail at which it stands in line.
  };
  struct Connection {
    std::unique_ptr<Transfer> transfer;
    Route route;
    std::uint32_t account = 0;
    std::uint32_t number = 0;
    std::uint64_t entropy = 0;
  };
  struct Waiter {
    EndId end;
    std::uint32_t number;
  };
  /// Senders take turns at a NIC's short queue.
  struct Nic {
    std::deque<Waiter> line;
    EndId served = kNobody;
  };
  class Sink;

  void deliver(const Frame& frame) override;
  void on_departure(std::uint32_t nic) override;
  void run(EndId end);
  void stand_in_line(EndId end);
  void arm(EndId end, Time deadline);
  void finish(std::uint32_t index);
  Time clock() const { return Time(std::chrono::floor<Duration>(now())); }

  Commons commons_;
  Agenda agenda_;
  Fabric fabric_;
  Dice dice_;
  OnFinish on_finish_;
  std::vector<Nic> nics_;
  std::vector<Connection> connections_;
  std::vector<End> ends_;
  std::vector<std::uint32_t> unused_;
  std::vector<std::uint64_t> delivered_;
  std::uint32_t started_ = 0;
  TransportCounters counters_;  ///< Without what open transfers have counted themselves.
};

}  // namespace wv::sim
