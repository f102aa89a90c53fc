#pragma once

#include <cstdint>
#include <string>

#include "nic/queue_end.hpp"
#include "verbs/completions.hpp"
#include "verbs/inbox.hpp"
#include "verbs/outbox.hpp"

namespace wv::verbs {

/// A queue of the verbs path as its lane sees it. Calls need the lane's lock unless they say
/// otherwise.
class Connection final : public nic::QueueEnd {
 public:
  /// The most completions that one can have waiting.
  static constexpr std::uint32_t kCompletions =
      2 * Poster::kDepth + Inbox::kMostPosted + Tunnel::kSends + Tunnel::kReceives;

  /// `site` lacks its completion queue, which comes from `completions`. Throws `Error`.
  Connection(const Settings& settings, const Regions& regions, memory::JobQueue& jobs,
             Completions& completions, const Site& site, const QueueOptions& options);
  ~Connection() override;

  // These two need no lock. The second can block, and throws `Error`.
  Address address(std::uint32_t mtu) const;
  void connect_channels(const Address& peer, std::uint32_t mtu);
  /// After `connect_channels`.
  void establish(const Address& peer, std::uint32_t mtu);

  void on_completion(const ibv_wc& completion, Time now);
  bool has_note() const { return !peer_.empty() && !closed_ && loopback_.has_note(); }

  bool advance(Time now) override;
  bool report() override { return publish(completions_, failure_); }
  void fail(Status cause) override;

  bool idle() const override;
  bool has_unfinished_work() const override;
  Time deadline() const override;
  bool may_have_jobs() const override {
    return software_.may_have_jobs() || outbox_.has_job() || loopback_.has_jobs();
  }

  std::uint64_t progress() const override;
  QueueCounters counters() const override;
  QueueInfo info() const override;

  // What a `Submitter` calls.
  transport::State state() const;
  std::uint32_t send_room() const { return outbox_.room(); }
  Status post_send(const transport::SendRequest& request);
  void post_receive(const transport::ReceiveRequest& request) { inbox_.post(request); }

 private:
  Parts parts(const Regions& regions);
  bool advance_tunnel(Time now);
  bool wants_sign_of_life(Time now);
  Time silent_until() const;
  Status find_failure(Time now);
  Status find_device_failure();
  Status explain_refusal(Time now);
  void close();

  memory::JobQueue& jobs_;
  const Completions::Seat seat_;
  const Site site_;
  transport::CompletionQueue completions_;
  transport::CompletionQueue staged_sends_;
  transport::CompletionQueue staged_receives_;
  transport::QueuePair software_;
  Channel native_;
  Tunnel tunnel_;
  Loopback loopback_;
  Inbox inbox_;
  Outbox outbox_;
  nic::Submitter<Connection> submitter_{*this};

  std::string peer_;
  bool peer_is_ours_ = false;
  std::uint32_t mtu_ = 0;
  Time last_heard_{};
  std::uint64_t signs_of_life_ = 0;
  Status tunnel_failure_ = Status::ok;
  Status failure_ = Status::ok;
  Time explained_by_ = kNever;
  Time closes_at_ = kNever;  ///< The tunnel outlives a failure, to tell the peer of it.
  bool closed_ = false;
};

}  // namespace wv::verbs
