// Queue pairs and shared receive queues, as the application's threads see them.
#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "ibverbs/completion_queue.hpp"
#include "ibverbs/work_ring.hpp"
#include "nic/progress.hpp"
#include "transport/shared_receive_queue.hpp"

namespace wv::ibverbs {

class Engine;

class SharedReceiveQueue final : public Object, public ibv_srq {
 public:
  SharedReceiveQueue(Context& owner, Domain& domain, const ibv_srq_init_attr& attributes);
  void retire() override { owner().events.withdraw({&limit_event, 1}); }

  transport::SharedReceiveQueue& receives() { return receives_; }
  int post(ibv_recv_wr* request, ibv_recv_wr** bad);
  void modify(const ibv_srq_attr& attributes, int mask);
  ibv_srq_attr query();

  Event limit_event;

 private:
  struct Locked final : transport::SharedReceiveQueue {
    using transport::SharedReceiveQueue::SharedReceiveQueue;
    Taken take(transport::TakenReceive& receive) override;
    std::mutex mutex;
  };

  const Use<Domain> domain_;
  const std::uint32_t most_segments_;
  Locked receives_;
};

struct QueuePair final : Object, ibv_qp_ex {
  /// The attributes have been checked, and `cap` is what is granted.
  QueuePair(Context& owner, const ibv_qp_init_attr_ex& attributes, std::uint32_t qp_number);

  static ibv_qp_ex* extended(ibv_qp* pair) { return reinterpret_cast<ibv_qp_ex*>(pair); }
  static QueuePair& of(ibv_qp* pair) { return as<QueuePair>(extended(pair)); }
  /// As `checked`.
  static QueuePair& usable(ibv_qp* pair);

  bool busy() const override { return !inherited() && !groups.empty(); }
  void retire() override;
  void modify(const ibv_qp_attr& attributes, int mask);

  const std::uint32_t number;
  const std::uint32_t lane_index;
  nic::Progress& progress;  ///< Of that lane.
  const wire::Service service;
  const ibv_qp_cap capacity;
  const bool signals_all;
  const bool has_builders;  ///< The `ibv_wr_` calls were asked for.
  const Use<Domain> domain;
  const Use<CompletionQueue> send_completions;
  const Use<CompletionQueue> receive_completions;
  const Use<SharedReceiveQueue> shared_receives;

  ibv_qp_attr settled{};                ///< What `modify` has been given since the last reset.
  std::vector<base::IpAddress> groups;  ///< Those it is attached to.
  std::array<Event, 7> events;          ///< By `transport::Event`.
  Engine* engine = nullptr;             ///< The lane owns it.
  std::uint64_t serial = 0;             ///< In the NIC's roster.
  /// The transport's, for posters. The one in `ibv_qp` changes only in a modify or a query.
  std::atomic<ibv_qp_state> state{IBV_QPS_RESET};

  SendRing sends;
  ReceiveRing receives;
  /// The requests between `ibv_wr_start` and `ibv_wr_complete`. Guarded by `sends.posting`.
  struct Batch {
    std::uint64_t end = 0;
    PostedSend* last = nullptr;
    int error = 0;
  } batch;
};

/// Fills in the `ibv_wr_` calls.
void add_builders(ibv_qp_ex& pair);

/// Needs the set-up lock.
void leave_group(QueuePair& pair, const base::IpAddress& group);

}  // namespace wv::ibverbs
