#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "link/udp_link.hpp"
#include "nic/probe.hpp"
#include "nic/queue_end.hpp"
#include "transport/queue_pair.hpp"

namespace wv::nic {

/// Whether a queue sends through shared memory, and why. The reason is empty if roce was asked for.
struct LocalChoice {
  std::shared_ptr<Outlet> outlet;
  std::string reason;
};

/// A queue of the software NIC as its lane sees it: a queue pair and the route to its peer.
/// Calls need the lane's lock unless they say otherwise.
class Connection final : public QueueEnd, private wire::PacketSink {
 public:
  Connection(const LaneResources& lane, const Identity& identity, const QueueOptions& options);
  ~Connection() override;

  const Identity& identity() const { return identity_; }  ///< Needs no lock.

  Prober& prober() { return prober_; }
  /// Makes the queue pair ready to send. `round_trip` is a measured one, or zero.
  void establish(const link::Route& route, const Address& peer, std::uint32_t mtu,
                 Duration round_trip, LocalChoice local);
  void fail(Status cause) override { queue_pair_.fail(cause); }

  void receive(const link::Arrival& arrival, Time now) override;
  bool advance(Time now) override;
  bool report() override;

  bool idle() const override;
  bool has_unfinished_work() const override {
    return queue_pair_.owes_peer() || has_unfinished_sends();
  }
  Time deadline() const override { return std::min(queue_pair_.deadline(), ask_for_room_); }
  bool may_have_jobs() const override { return queue_pair_.may_have_jobs(); }

  const transport::QueuePair& queue_pair() const { return queue_pair_; }
  std::uint64_t progress() const override { return queue_pair_.progress(); }
  QueueCounters counters() const override { return queue_pair_.counters(); }
  QueueInfo info() const override;

 private:
  bool send(const wire::Headers& headers, std::span<const std::byte> payload,
            Payload kind) override {
    if (local_.outlet) return send_locally(headers, payload);
    // A batch takes a microsecond longer to arrive than a lone packet. A kernel's reply takes long
    // enough that a second call, for the acknowledgement, delays nothing.
    if (headers.opcode == wire::Opcode::acknowledge && kernel() && lane_.link.batched() == 1) {
      lane_.link.flush();
    }
    return lane_.link.send(route_, headers, payload, kind);
  }
  bool send_locally(const wire::Headers& headers, std::span<const std::byte> payload);
  std::uint32_t room(std::uint32_t rail) override;
  bool holds_packets() override;
  void check_peer(Time now);

  LaneResources lane_;
  const Identity identity_;
  transport::CompletionQueue completions_;
  transport::QueuePair queue_pair_;
  Submitter<transport::QueuePair> submitter_{queue_pair_};
  Prober prober_;
  link::Route route_;
  LocalChoice local_;
  Time turn_{};  ///< Of the latest `advance`.
  Time ask_for_room_ = kNever;
  bool peer_is_warpverbs_ = false;
  std::uint32_t mtu_ = 0;
  std::uint32_t window_ = 0;
  Time last_heard_{};
};

}  // namespace wv::nic
