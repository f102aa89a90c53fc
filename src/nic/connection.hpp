#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "link/udp_link.hpp"
#include "nic/kernel_source.hpp"
#include "nic/probe.hpp"
#include "nic/slot_ring.hpp"
#include "nic/submitter.hpp"
#include "transport/queue_pair.hpp"

namespace wv::nic {

/// What a connection uses of its lane.
struct LaneResources {
  const Settings& settings;
  const memory::RegionTable& regions;
  memory::JobQueue& jobs;
  link::UdpLink& link;
  NicCounters& counters;
};

/// A queue as its lane sees it: a queue pair, the route to its peer, and its two sources of work.
/// Calls need the lane's lock unless they say otherwise.
class Connection final : private wire::PacketSink {
 public:
  Connection(const LaneResources& lane, const Identity& identity, const QueueOptions& options);

  // These need no lock.
  const Identity& identity() const { return identity_; }
  const QueueOptions& options() const { return options_; }
  Duration timeout() const;
  Duration peer_timeout() const;
  WorkSource& host_work() { return host_; }
  const detail::QueueHost& host_status() const { return host_status_; }
  const detail::ReceiveResult& host_result(std::uint64_t ticket) const;
  /// A CPU thread is waiting. Returns whether the lane should now be rung, to check on the peer.
  bool note_waiting(Time now);

  Prober& prober() { return prober_; }
  /// Makes the queue pair ready to send. `round_trip` is a measured one, or zero.
  void establish(const link::Route& route, const Address& peer, std::uint32_t mtu,
                 Duration round_trip);
  void attach(const KernelPort& port);
  void fail(Status cause) { queue_pair_.fail(cause); }

  void receive(const link::Arrival& arrival, Time now);
  /// Returns the source that now needs the slot's staged payload, if any.
  KernelSource* accept(const SlotRing::Slot& slot);
  /// Looks at what kernels have left for the NIC. Returns whether `advance` has something to do.
  bool check_kernels();

  /// Submits and transmits. Returns whether it did anything.
  bool advance(Time now);
  /// Tells posters what has completed. Call it after the link is flushed, since they may then
  /// reuse their buffers. Returns whether there was news.
  bool report();

  /// Whether `advance` and `report` can have nothing to do before the next post or packet.
  bool idle() const;
  /// Whether closing now would lose an operation, or an acknowledgement that the peer needs.
  bool has_unfinished_work() const { return queue_pair_.owes_peer() || has_unfinished_sends(); }
  Time deadline() const { return queue_pair_.deadline(); }

  const transport::QueuePair& queue_pair() const { return queue_pair_; }
  KernelSource* kernel() { return kernel_.get(); }
  QueueInfo info() const;

  // For the lane's lists.
  std::atomic<bool> rung{false};
  Connection* next_rung = nullptr;
  bool active = false;

 private:
  bool send(const wire::Headers& headers, std::span<const std::byte> payload,
            Payload kind) override {
    return lane_.link.send(route_, headers, payload, kind);
  }
  void check_peer(Time now);
  void take(const transport::Completion& completion);
  bool report_to(WorkSource& source);
  void on_failure();
  bool has_unfinished_sends() const;
  Duration keepalive_period() const;

  LaneResources lane_;
  const Identity identity_;
  const QueueOptions options_;
  transport::CompletionQueue completions_;
  transport::QueuePair queue_pair_;
  Submitter submitter_{queue_pair_};
  Prober prober_;
  link::Route route_;
  bool peer_is_warpverbs_ = false;
  std::uint32_t mtu_ = 0;
  std::uint32_t window_ = 0;

  detail::QueueHost host_status_{};
  WorkSource host_;
  base::Slots<detail::ReceiveResult> host_results_;
  std::unique_ptr<KernelSource> kernel_;

  Time last_heard_{};
  std::atomic<Time> next_ring_{};
  std::atomic<bool> somebody_waits_{false};
  Origin first_ = Origin::host;
  bool failure_seen_ = false;
};

}  // namespace wv::nic
