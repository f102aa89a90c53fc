#include "sim/cluster.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"

namespace wv::sim {
namespace {

constexpr std::uint32_t kNicQueue = 32;  ///< Packets. It is filled again once half have left.

void add_counters(TransportCounters& sum, Transfer& transfer) {
  sum.retransmitted_packets += transfer.sender().counters().retransmitted_packets;
  sum.timeouts += transfer.sender().counters().timeouts;
}

}  // namespace

/// The NICs of one end, for one call of `transmit`.
class Cluster::Sink final : public wire::PacketSink {
 public:
  Sink(Cluster& cluster, EndId end)
      : cluster_(cluster), end_(end), connection_(cluster.connections_[end / 2]) {}

  void use_rail(std::uint32_t rail) override { rail_ = rail; }

  std::uint32_t room(std::uint32_t rail) override {
    const Nic& nic = cluster_.nics_[nic_of(end_, rail)];
    if (!nic.line.empty() && nic.served != end_ && nic.line.front().end != end_) return 0;
    return kNicQueue - std::min(kNicQueue, cluster_.fabric_.frames_waiting(nic_of(end_, rail)));
  }

  bool holds_packets() override {
    for (std::uint32_t rail = 0; rail < connection_.route.rails; ++rail) {
      const std::uint32_t nic = nic_of(end_, rail);
      if (cluster_.fabric_.paused(nic) || cluster_.fabric_.frames_waiting(nic) != 0) return true;
    }
    return false;
  }

  /// Every payload lies in the common source, which never changes.
  bool send(const wire::Headers& headers, std::span<const std::byte> payload,
            Payload /*kind*/) override {
    const bool notification = headers.opcode == wire::Opcode::congestion_notification;
    const std::uint64_t entropy = Dice(connection_.entropy + 2 * rail_ + end_ % 2).next();
    ++cluster_.counters_.packets;
    if (notification) ++cluster_.counters_.notifications;
    cluster_.fabric_.send(nic_of(end_, rail_), {.destination = nic_of(end_ ^ 1, rail_),
                                                .entropy = static_cast<std::uint32_t>(entropy),
                                                .size = wire_size(headers.opcode, payload.size()),
                                                .urgent = notification,
                                                .markable = !payload.empty(),
                                                .rail = static_cast<std::uint8_t>(rail_),
                                                .end = end_ ^ 1,
                                                .headers = headers,
                                                .payload = payload});
    return false;
  }

 private:
  std::uint32_t nic_of(EndId end, std::uint32_t rail) const {
    return (end % 2 == 0 ? connection_.route.from : connection_.route.to) + rail;
  }

  Cluster& cluster_;
  EndId end_;
  const Connection& connection_;
  std::uint32_t rail_ = 0;
};

Cluster::Cluster(const Model& model, std::uint32_t accounts, std::uint32_t most_transfers,
                 OnFinish on_finish)
    : commons_(model, most_transfers),
      fabric_(model.fabric, agenda_, *this),
      dice_(~model.fabric.seed),
      on_finish_(std::move(on_finish)),
      nics_(model.fabric.topology.nics()),
      delivered_(accounts) {}

void Cluster::start(std::uint32_t account, const Route& route, std::uint64_t size) {
  if (unused_.empty()) {
    unused_.push_back(static_cast<std::uint32_t>(connections_.size()));
    connections_.emplace_back();
    ends_.resize(2 * connections_.size());
  }
  const std::uint32_t index = unused_.back();
  unused_.pop_back();
  const std::uint32_t number = ++started_ & wire::Psn::kMask;
  connections_[index] = {std::make_unique<Transfer>(commons_, number, route.rails, size), route,
                         account, number, dice_.next()};
  run(2 * index);
}

void Cluster::run_until(Instant limit) {
  for (Event event{}; busy() && agenda_.take(limit, event);) {
    if (event.what != Happening::deadline) {
      fabric_.handle(event);
    } else if (End& end = ends_[event.subject]; end.wakes_at == event.time) {
      end.wakes_at = end.wakes_for = Instant::max();
      run(event.subject);
    }
  }
  if (busy() && agenda_.empty()) {
    base::fail("the transport is at fault: a transfer stopped for good; please report the command");
  }
}

void Cluster::deliver(const Frame& frame) {
  const Connection& connection = connections_[frame.end / 2];
  if (!connection.transfer || connection.number != frame.headers.destination_queue) return;
  Transfer& transfer = *connection.transfer;
  (frame.end % 2 == 0 ? transfer.sender() : transfer.receiver())
      .receive({frame.headers, frame.payload}, clock(),
               {.rail = frame.rail, .marked = frame.marked});
  run(frame.end);
}

void Cluster::on_departure(std::uint32_t nic) {
  Nic& turns = nics_[nic];
  while (!turns.line.empty() && fabric_.frames_waiting(nic) <= kNicQueue / 2) {
    const Waiter waiter = turns.line.front();
    turns.line.pop_front();
    const Connection& connection = connections_[waiter.end / 2];
    if (!connection.transfer || connection.number != waiter.number) continue;
    ends_[waiter.end].awaited_rails &= ~(1U << (nic - connection.route.from));
    turns.served = waiter.end;
    run(waiter.end);
    turns.served = kNobody;
  }
}

void Cluster::run(EndId end) {
  const Connection& connection = connections_[end / 2];
  Transfer& transfer = *connection.transfer;
  Sink sink(*this, end);
  if (end % 2 == 1) {
    while (transfer.receiver().transmit(sink, clock()) != 0) continue;
    delivered_[connection.account] += transfer.tend_receiver();
    return arm(end, transfer.receiver().deadline());
  }
  while (transfer.sender().transmit(sink, clock()) != 0 || transfer.tend_sender()) continue;
  if (transfer.finished()) return finish(end / 2);
  stand_in_line(end);
  arm(end, transfer.sender().deadline());
}

void Cluster::stand_in_line(EndId end) {
  const Connection& connection = connections_[end / 2];
  for (std::uint32_t rail = 0; rail < connection.route.rails; ++rail) {
    const std::uint32_t nic = connection.route.from + rail;
    const bool crowded = fabric_.frames_waiting(nic) > kNicQueue / 2 ||
                         (!nics_[nic].line.empty() && nics_[nic].served != end);
    if (!crowded || (ends_[end].awaited_rails & (1U << rail)) != 0) continue;
    ends_[end].awaited_rails |= 1U << rail;
    nics_[nic].line.push_back({end, connection.number});
  }
}

void Cluster::arm(EndId end, Time deadline) {
  if (deadline == kNever) return;
  const Instant due = std::max(deadline, clock() + Duration(1)).time_since_epoch();
  End& timer = ends_[end];
  if (due >= timer.wakes_for) return;
  const Instant burst = commons_.model.transport.burst;
  const auto late = std::chrono::floor<Instant>(burst * (1 + dice_.fraction()) / 2);
  timer.wakes_for = due;
  if (due + late >= timer.wakes_at) return;
  timer.wakes_at = due + late;
  agenda_.add(timer.wakes_at, Happening::deadline, end);
}

void Cluster::finish(std::uint32_t index) {
  Connection& connection = connections_[index];
  add_counters(counters_, *connection.transfer);
  connection.transfer.reset();
  ends_[2 * std::size_t{index}] = ends_[2 * std::size_t{index} + 1] = {};
  unused_.push_back(index);
  if (on_finish_) on_finish_(connection.account);
}

TransportCounters Cluster::counters() const {
  TransportCounters sum = counters_;
  for (const Connection& connection : connections_) {
    if (connection.transfer) add_counters(sum, *connection.transfer);
  }
  return sum;
}

}  // namespace wv::sim
