// `ibv_modify_qp`: which changes are allowed, and making them.
#include <algorithm>
#include <optional>

#include "ibverbs/addressing.hpp"
#include "ibverbs/engine.hpp"
#include "nic/network.hpp"
#include "nic/progress.hpp"

namespace wv::ibverbs {
namespace {

constexpr int kPollsBeforeFlush = 64;

using wire::Service;

/// The attributes of a change of state, for RC. The other services lack some.
struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  int required;
  int optional;
};

constexpr int kRights = IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY;
constexpr int kAtInit = IBV_QP_PKEY_INDEX | IBV_QP_PORT | kRights;
constexpr int kRetries =
    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr int kResponder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int kPeer = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
constexpr int kMigration = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE;
constexpr int kWhileSending = IBV_QP_CUR_STATE | kRights | kMigration | IBV_QP_MIN_RNR_TIMER;

constexpr auto kTransitions = std::to_array<Transition>({
    {IBV_QPS_RESET, IBV_QPS_INIT, kAtInit, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, kAtInit},
    {IBV_QPS_INIT, IBV_QPS_RTR, kPeer | kResponder, IBV_QP_ALT_PATH | IBV_QP_PKEY_INDEX | kRights},
    {IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | kRetries, kWhileSending},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, kWhileSending},
    {IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
    {IBV_QPS_SQD, IBV_QPS_RTS, 0, kWhileSending},
    {IBV_QPS_SQD, IBV_QPS_SQD, 0, kAtInit | IBV_QP_AV | kRetries | kResponder | kMigration},
    {IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | kRights},
});

int attributes_of(Service service) {
  if (service == Service::reliable) return ~IBV_QP_QKEY;
  if (service == Service::unreliable) return ~(IBV_QP_QKEY | kRetries | kResponder);
  return ~(IBV_QP_ACCESS_FLAGS | kRetries | kResponder | kPeer | kMigration);
}

void require_transition(Service service, ibv_qp_state from, ibv_qp_state to, int mask) {
  const auto* found = std::ranges::find_if(
      kTransitions, [=](const Transition& each) { return each.from == from && each.to == to; });
  const bool ends = to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET);
  require(ends || found != kTransitions.end(), "a queue pair cannot go to that state from its own");
  const int required = ends ? 0 : found->required & attributes_of(service);
  const int optional = ends ? 0 : found->optional & attributes_of(service);
  require((mask & required) == required, "the mask lacks an attribute that the change needs");
  require((mask & ~(required | optional | IBV_QP_STATE)) == 0,
          "the mask has an attribute that the change cannot take");
}

/// The attributes as they will be, once checked.
ibv_qp_attr merged(ibv_qp_attr all, const ibv_qp_attr& given, int mask) {
  const auto take = [&](int bit, auto ibv_qp_attr::*field) {
    if ((mask & bit) != 0) all.*field = given.*field;
    return (mask & bit) != 0;
  };
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  take(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  take(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  // The kernel lets these through at any size, and hardware keeps the bits that it has room for.
  if (take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt)) all.retry_cnt &= 7;
  if (take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry)) all.rnr_retry &= 7;
  if (take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer)) all.min_rnr_timer &= 31;
  if (take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn)) all.rq_psn &= wire::Psn::kMask;
  if (take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn)) all.sq_psn &= wire::Psn::kMask;

  if (take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num)) all.dest_qp_num &= kNumberMask;
  if (take(IBV_QP_PORT, &ibv_qp_attr::port_num))
    require(all.port_num == kPort, "the only port is 1");
  if (take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu)) {
    require(all.path_mtu >= IBV_MTU_256 && all.path_mtu <= IBV_MTU_4096, "path_mtu is no MTU");
  }
  require(all.pkey_index == 0, "the only pkey_index is 0");
  require(all.timeout <= 31, "timeout is over 31");
  require(all.max_rd_atomic <= kMostReads, "max_rd_atomic is over max_qp_init_rd_atom");
  require((mask & IBV_QP_ALT_PATH) == 0 &&
              ((mask & IBV_QP_PATH_MIG_STATE) == 0 || given.path_mig_state == IBV_MIG_MIGRATED),
          "there is no path migration", EOPNOTSUPP);
  return all;
}

std::uint32_t mtu_of(const QueuePair& pair, const ibv_qp_attr& all) {
  return pair.service == Service::datagram ? pair.adapter().mtu() : 128U << all.path_mtu;
}

std::uint32_t queue_key_of(const QueuePair& pair, const ibv_qp_attr& all) {
  return (pair.number & kOwnBits) == wire::kManagementQueue ? wire::kManagementQueueKey : all.qkey;
}

transport::SendAttributes sending(const ibv_qp_attr& all, std::uint32_t window) {
  return {.first_psn = wire::Psn(all.sq_psn),
          .timeout = all.timeout == 0 ? all.timeout : std::max(all.timeout, kShortestTimeout),
          .retry_count = all.retry_cnt,
          .rnr_retry = all.rnr_retry,
          .max_reads = all.max_rd_atomic,
          .window = window};
}

/// 41 ms. Retries that stayed closer together than `WARPVERBS_SPIN` would keep two cores busy.
constexpr std::uint8_t kLongestRnrTimer = 24;

transport::Adjustment adjustment(const QueuePair& pair, const ibv_qp_attr& all, bool retries) {
  transport::Adjustment change{rights_in(all.qp_access_flags), queue_key_of(pair, all),
                               all.min_rnr_timer, all.max_dest_rd_atomic};
  if (!retries) return change;
  const transport::SendAttributes send = sending(all, 1);
  change.timeout = send.timeout;
  change.retry_count = send.retry_count;
  change.rnr_retry = send.rnr_retry;
  change.max_reads = send.max_reads;
  return change;
}

/// Verbs exchange no buffer sizes. A peer like this one is taken to have been granted the same.
std::uint32_t window_for(const QueuePair& pair, const ibv_qp_attr& all, const link::UdpLink& link) {
  const bool alike = (all.dest_qp_num & 0xf) == kNumberTag;
  return nic::window_for(
      alike ? link.receive_buffer() : std::min(link.receive_buffer(), nic::kStockReceiveBuffer),
      mtu_of(pair, all));
}

/// The steps other than those to reset and error.
void step(QueuePair& pair, nic::Lane& lane, ibv_qp_state from, ibv_qp_state to,
          const ibv_qp_attr& all, int mask) {
  transport::QueuePair& transport = pair.engine->transport();
  if (from == IBV_QPS_RESET) transport.initialize({.domain = pair.domain->protection()});
  transport.adjust(adjustment(pair, all, from == IBV_QPS_SQD && (mask & kRetries) != 0));
  if (to == IBV_QPS_RTR) {
    if (pair.service == Service::datagram) {
      pair.engine->set_route(lane.link().open_route(lane.link().local(), kNumberTag));
    }
    transport.ready_to_receive({.peer_queue = all.dest_qp_num,
                                .first_psn = wire::Psn(all.rq_psn),
                                .mtu = mtu_of(pair, all),
                                .max_reads = all.max_dest_rd_atomic,
                                .rnr_timer = all.min_rnr_timer,
                                .longest_rnr_timer = kLongestRnrTimer,
                                .network = nic::standard_network(pair.progress.settings())});
  } else if (from == IBV_QPS_RTR) {
    transport.ready_to_send(sending(all, window_for(pair, all, lane.link())));
  } else if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
    transport.drain(all.en_sqd_async_notify != 0);
  } else if (from != to && to == IBV_QPS_RTS) {
    transport.resume();
  }
}

}  // namespace

void QueuePair::modify(const ibv_qp_attr& attributes, int mask) {
  require((mask & ~(IBV_QP_DEST_QPN * 2 - 1)) == 0, "the mask has extended attributes", EOPNOTSUPP);
  const ibv_qp_state from = state;
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? attributes.qp_state : from;
  require((mask & IBV_QP_CUR_STATE) == 0 || attributes.cur_qp_state == from,
          "cur_qp_state is not the queue pair's state");
  require_transition(service, from, to, mask);
  ibv_qp_attr all = to == IBV_QPS_RESET ? ibv_qp_attr{} : merged(settled, attributes, mask);
  all.en_sqd_async_notify =
      (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 ? attributes.en_sqd_async_notify : 0;
  std::optional<link::Route> route;
  if ((mask & IBV_QP_AV) != 0) {
    require(!is_multicast(ip_of(all.ah_attr.grh.dgid)), "a connection cannot be to a group");
    route = adapter().route_to(all.ah_attr, all.dest_qp_num, lane_index);
  }
  if ((mask & IBV_QP_PATH_MTU) != 0 && mtu_of(*this, all) > adapter().mtu()) {
    warn("a queue pair's path_mtu is over the port's active_mtu, so its full packets will be lost");
  }
  if (from >= IBV_QPS_RTR && to != IBV_QPS_RTS) adapter().send_held(lane_index);

  std::unique_lock no_sends(sends.posting, std::defer_lock);
  std::unique_lock no_receives(receives.posting, std::defer_lock);
  if (to == IBV_QPS_RESET) {
    // A thread with an open batch may need other verbs to finish it.
    setup_mutex().unlock();
    std::lock(no_sends, no_receives);
    setup_mutex().lock();
  }
  const nic::Progress::Hold lane(progress);
  engine->submit();
  if (to == IBV_QPS_RESET) {
    engine->reset();
  } else if (to == IBV_QPS_ERR) {
    // A disconnect request comes by the first lane, and may have overtaken an acknowledgement.
    for (int polls = 0;
         adapter().lanes() > 1 && polls < kPollsBeforeFlush && lane->poll(nic::now()); ++polls) {
    }
    engine->fail(Status::flushed);
  } else {
    require(state == from, "the queue pair has just failed");
    step(*this, *lane, from, to, all, mask);
  }
  if (route) engine->set_route(*route, all.ah_attr.grh.traffic_class >> 2);
  settled = all;
  if ((mask & IBV_QP_STATE) != 0) qp_base.state = to;
  lane->activate(*engine);
  lane->transmit(nic::now());
}

}  // namespace wv::ibverbs
