#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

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

/// What connecting has found out.
struct Way {
  std::vector<link::Route> routes;  ///< By rail.
  std::uint32_t first_rail = 0;
  std::uint32_t mtu = 0;
  Duration round_trip{};  ///< A measured one, or zero.
  bool selective = false;
  LocalChoice local{};
};

/// A queue of the software NIC as its lane sees it: a queue pair and the routes to its peer.
/// Calls need the lane's lock unless they say otherwise.
class Connection final : public QueueEnd, private wire::PacketSink {
 public:
  Connection(const LaneResources& lane, const Identity& identity, const QueueOptions& options);
  ~Connection() override;

  const Identity& identity() const { return identity_; }  ///< Needs no lock.

  Prober& prober() { return prober_; }
  /// Makes the queue pair ready to send.
  void establish(const Address& peer, Way way);
  void fail(Status cause) override { queue_pair_.fail(cause); }

  void receive(const link::Arrival& arrival, Time now) override;
  std::uint32_t receive_train(const link::Arrival& first, Time now) override;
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
    if (headers.opcode == wire::Opcode::acknowledge && kernel() && link_->batched() == 1) {
      link_->flush();
    }
    return link_->send(routes_[rail_], headers, payload, kind);
  }
  Taken send_train(const wire::Headers& first, std::span<const wire::Car> cars) override {
    if (local_.outlet) return PacketSink::send_train(first, cars);
    return link_->send_train(routes_[rail_], first, cars);
  }
  void use_rail(std::uint32_t rail) override {
    rail_ = rail;
    link_ = &lane_.rails[rail];
  }
  bool is_believed(const link::Arrival& arrival) const;
  bool is_from_peer(const link::Arrival& arrival) const;
  bool send_locally(const wire::Headers& headers, std::span<const std::byte> payload);
  std::uint32_t room(std::uint32_t rail) override;
  bool holds_packets() override;
  void check_peer(Time now);
  void log_lost_rails();

  LaneResources lane_;
  const Identity identity_;
  transport::CompletionQueue completions_;
  transport::QueuePair queue_pair_;
  Submitter<transport::QueuePair> submitter_{queue_pair_};
  Prober prober_;
  std::vector<link::Route> routes_;  ///< By rail. Empty until it is connected.
  std::uint32_t rail_ = 0;
  link::UdpLink* link_ = &lane_.link;  ///< That rail's.
  std::array<std::optional<std::uint64_t>, kMaxRails> pause_marks_{};
  Time marks_since_{};  ///< The `last_heard_` that they belong to.
  std::uint64_t rail_failures_logged_ = 0;
  bool selective_ = false;
  LocalChoice local_;
  Time turn_{};  ///< Of the latest `advance`.
  Time ask_for_room_ = kNever;
  bool peer_is_warpverbs_ = false;
  std::uint32_t mtu_ = 0;
  std::uint32_t window_ = 0;
  Time last_heard_{};
};

}  // namespace wv::nic
