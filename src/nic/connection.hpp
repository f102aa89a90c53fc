#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "link/udp_link.hpp"
#include "nic/endpoint.hpp"
#include "nic/kernel_source.hpp"
#include "nic/probe.hpp"
#include "nic/slot_ring.hpp"
#include "nic/submitter.hpp"
#include "transport/queue_pair.hpp"

namespace wv::nic {

/// A queue as its lane sees it: a queue pair, the route to its peer, and its two sources of work.
/// Calls need the lane's lock unless they say otherwise.
class Connection final : public Endpoint, private wire::PacketSink {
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
  void fail(Status cause) override { queue_pair_.fail(cause); }

  void receive(const link::Arrival& arrival, Time now) override;
  KernelSource* accept(const SlotRing::Slot& slot) override;
  /// Looks at what kernels have left for the NIC. Returns whether `advance` has something to do.
  bool check_kernels();

  bool advance(Time now) override;
  bool report() override;

  bool idle() const override;
  /// Whether closing now would lose an operation, or an acknowledgement that the peer needs.
  bool has_unfinished_work() const { return queue_pair_.owes_peer() || has_unfinished_sends(); }
  Time deadline() const override { return queue_pair_.deadline(); }
  bool may_have_jobs() const override { return queue_pair_.may_have_jobs(); }

  const transport::QueuePair& queue_pair() const { return queue_pair_; }
  KernelSource* kernel() override { return kernel_.get(); }
  QueueInfo info() const;

 private:
  bool send(const wire::Headers& headers, std::span<const std::byte> payload,
            Payload kind) override {
    // A batch takes a microsecond longer to arrive than a lone packet. A kernel's reply takes long
    // enough that a second call, for the acknowledgement, delays nothing.
    if (headers.opcode == wire::Opcode::acknowledge && kernel_ && lane_.link.batched() == 1) {
      lane_.link.flush();
    }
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
