// Making, querying and ending queue pairs.
#include "ibverbs/queue_pair.hpp"

#include <algorithm>
#include <bit>

#include "ibverbs/addressing.hpp"
#include "ibverbs/engine.hpp"
#include "ibverbs/private.h"
#include "nic/roce_path.hpp"

namespace wv::ibverbs {
namespace {

using Hold = nic::Progress::Hold;
using wire::Service;

Service service_of(ibv_qp_type type) {
  if (type == IBV_QPT_RC) return Service::reliable;
  if (type == IBV_QPT_UC) return Service::unreliable;
  if (type == IBV_QPT_UD) return Service::datagram;
  const bool known = type == IBV_QPT_RAW_PACKET || type == IBV_QPT_XRC_SEND ||
                     type == IBV_QPT_XRC_RECV || type == IBV_QPT_DRIVER;
  refuse(known ? EOPNOTSUPP : EINVAL, "qp_type is not RC, UC or UD");
}

std::uint64_t builders_of(Service service) {
  constexpr std::uint64_t kDatagram = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  constexpr std::uint64_t kUnreliable = kDatagram | IBV_QP_EX_WITH_RDMA_WRITE |
                                        IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                                        IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;
  constexpr std::uint64_t kReliable =
      kUnreliable | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
      IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_SEND_WITH_INV |
      WARPVERBS_HAVE_ATOMIC_WRITE << 12;
  if (service == Service::reliable) return kReliable;
  return service == Service::unreliable ? kUnreliable : kDatagram;
}

ibv_qp_cap grant(ibv_qp_cap asked, bool shares_receives) {
  if (shares_receives) asked.max_recv_wr = asked.max_recv_sge = 0;
  require(std::max(asked.max_send_wr, asked.max_recv_wr) <= kMostWorkRequests,
          "max_send_wr or max_recv_wr is over max_qp_wr");
  require(std::max(asked.max_send_sge, asked.max_recv_sge) <= kMaxSegments,
          "max_send_sge or max_recv_sge is over max_sge");
  require(asked.max_inline_data <= kMostInline, "max_inline_data is over 1024");
  return {std::bit_ceil(asked.max_send_wr), shares_receives ? 0 : std::bit_ceil(asked.max_recv_wr),
          std::max(asked.max_send_sge, 1U), shares_receives ? 0 : std::max(asked.max_recv_sge, 1U),
          std::max(asked.max_inline_data, kLeastInline)};
}

/// A connection joins one of the `lanes` of its completion queues, so that a poll need look at no
/// other. Those with no window stay on the first, where the peer's pacer and multicast expect them.
std::uint32_t choose_number(Service service, std::uint32_t lanes) {
  Adapter& adapter = Adapter::get();
  if (service != Service::reliable) return adapter.choose_number(0, false);
  return adapter.choose_number(lanes != 0 ? std::countr_zero(lanes) : adapter.next_lane(), true);
}

/// Leaves what it grants in `cap`.
ibv_qp* create(Context& owner, ibv_qp_init_attr_ex& given, bool management) {
  constexpr std::uint32_t kKnown =
      IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  const auto has = [&given](std::uint32_t bit) { return (given.comp_mask & bit) != 0; };
  const Service service = service_of(given.qp_type);
  require(!management || service == Service::datagram, "queue pair 1 is of type UD");
  require(!has(~kKnown), "comp_mask asks for XRC, TSO or RSS", EOPNOTSUPP);
  require(!has(IBV_QP_INIT_ATTR_CREATE_FLAGS) || given.create_flags == 0,
          "no create_flags are supported", EOPNOTSUPP);
  require(
      !has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) || (given.send_ops_flags & ~builders_of(service)) == 0,
      "send_ops_flags has an operation that the type lacks", EOPNOTSUPP);
  require(has(IBV_QP_INIT_ATTR_PD), "comp_mask lacks IBV_QP_INIT_ATTR_PD");
  checked<Domain>(given.pd, &owner);
  const auto& sends = checked<CompletionQueue>(CompletionQueue::extended(given.send_cq), &owner);
  const auto& receives = checked<CompletionQueue>(CompletionQueue::extended(given.recv_cq), &owner);
  if (given.srq != nullptr) checked<SharedReceiveQueue>(given.srq, &owner);
  given.cap = grant(given.cap, given.srq != nullptr);
  const std::uint32_t number = management
                                   ? Adapter::get().management_number()
                                   : choose_number(service, sends.lanes() | receives.lanes());
  return &owner.create<QueuePair>(given, number)->qp_base;
}

ibv_qp* create_plain(ibv_pd* pd, ibv_qp_init_attr* given, bool management) {
  return make([=] {
    ibv_qp_init_attr_ex all{};
    all.qp_context = given->qp_context;
    all.send_cq = given->send_cq;
    all.recv_cq = given->recv_cq;
    all.srq = given->srq;
    all.cap = given->cap;
    all.qp_type = given->qp_type;
    all.sq_sig_all = given->sq_sig_all;
    all.comp_mask = IBV_QP_INIT_ATTR_PD;
    all.pd = pd;
    ibv_qp* made = create(checked<Domain>(pd).owner(), all, management);
    given->cap = all.cap;
    return made;
  });
}

}  // namespace

QueuePair::QueuePair(Context& owner, const ibv_qp_init_attr_ex& attributes, std::uint32_t qp_number)
    : Object(owner, &Adapter::get()),
      ibv_qp_ex{},
      number(qp_number),
      lane_index(adapter().lane_of(number)),
      progress(adapter().lane(lane_index)),
      service(service_of(attributes.qp_type)),
      capacity(attributes.cap),
      signals_all(attributes.sq_sig_all != 0),
      has_builders((attributes.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0),
      domain(static_cast<Domain*>(attributes.pd)),
      send_completions(&as<CompletionQueue>(CompletionQueue::extended(attributes.send_cq))),
      receive_completions(&as<CompletionQueue>(CompletionQueue::extended(attributes.recv_cq))),
      shared_receives(static_cast<SharedReceiveQueue*>(attributes.srq)),
      sends(capacity.max_send_wr, std::max(capacity.max_send_sge * sizeof(transport::Segment),
                                           sizeof(transport::Segment) + capacity.max_inline_data)),
      receives(capacity.max_recv_wr, capacity.max_recv_sge * sizeof(transport::Segment)) {
  qp_base = {&owner.context,
             attributes.qp_context,
             attributes.pd,
             attributes.send_cq,
             attributes.recv_cq,
             attributes.srq,
             id(),
             number,
             IBV_QPS_RESET,
             attributes.qp_type,
             {},
             {},
             0};
  constexpr std::array kTypes{IBV_EVENT_COMM_EST,           IBV_EVENT_SQ_DRAINED,
                              IBV_EVENT_SRQ_LIMIT_REACHED,  IBV_EVENT_QP_ACCESS_ERR,
                              IBV_EVENT_QP_REQ_ERR,         IBV_EVENT_QP_FATAL,
                              IBV_EVENT_QP_LAST_WQE_REACHED};
  for (std::size_t i = 0; i < events.size(); ++i) {
    events[i] = {{{.qp = &qp_base}, kTypes.at(i)}, &unacknowledged};
  }
  if (has_builders) add_builders(*this);
  send_completions->add_lane(lane_index);
  receive_completions->add_lane(lane_index);

  {
    const Hold lane(progress);
    auto made = std::make_unique<Engine>(lane->resources(), *this);
    engine = made.get();
    lane->add(std::move(made));
  }
  serial = adapter().path().roster().add([this] {
    const Hold lane(progress);
    return engine->sample();
  });
  ++adapter().queue_pairs;
}

QueuePair& QueuePair::usable(ibv_qp* pair) {
  require(pair != nullptr, "the queue pair is null");
  require(pair->handle == of(pair).id(), "the queue pair's handle is wrong", ENOENT);
  require(!of(pair).inherited(), "the queue pair was made before this process was forked", EIO);
  return of(pair);
}

void QueuePair::retire() {
  while (!groups.empty()) leave_group(*this, base::IpAddress(groups.back()));
  adapter().path().roster().remove(serial);
  adapter().send_held(lane_index);
  {
    const Hold lane(progress);
    engine->close();
    lane->remove(*engine);
  }
  --adapter().queue_pairs;
  owner().events.withdraw(events);
}

void add_queue_pair_verbs(verbs_context& table) {
  table.create_qp_ex = [](ibv_context* context, ibv_qp_init_attr_ex* attributes) {
    return make([=] { return create(Context::of(context), *attributes, false); });
  };
}

}  // namespace wv::ibverbs

using namespace wv::ibverbs;

WV_EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  return create_plain(pd, qp_init_attr, false);
}

WV_EXPORT ibv_qp* wv_create_management_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  return create_plain(pd, attributes, true);
}

WV_EXPORT std::uint32_t wv_management_qp_number(std::uint32_t peer_qp_number) {
  return port_offset_of(peer_qp_number) << kPortShift | wv::wire::kManagementQueue;
}

WV_EXPORT ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  return QueuePair::of(qp).has_builders ? QueuePair::extended(qp) : nullptr;
}

WV_EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  return call([=] { QueuePair::usable(qp).modify(*attr, attr_mask); }, EINVAL);
}

WV_EXPORT int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask,
                           ibv_qp_init_attr* init_attr) {
  return call([=] {
    QueuePair& pair = QueuePair::usable(qp);
    const Hold lane(pair.progress);
    const wv::transport::QueuePair& transport = pair.engine->transport();
    *attr = pair.settled;
    attr->qp_state = attr->cur_qp_state = pair.state;
    attr->cap = pair.capacity;
    attr->sq_draining = attr->qp_state == IBV_QPS_SQD && !transport.drained() ? 1 : 0;
    if (attr->qp_state >= IBV_QPS_RTR) attr->rq_psn = transport.next_receive_psn().value();
    if (attr->qp_state >= IBV_QPS_RTS) attr->sq_psn = transport.next_send_psn().value();
    if ((attr_mask & IBV_QP_STATE) != 0) qp->state = attr->qp_state;
    if (init_attr == nullptr) return;
    *init_attr = {
        qp->qp_context,          qp->send_cq, qp->recv_cq, qp->srq, pair.capacity, qp->qp_type,
        pair.signals_all ? 1 : 0};
  });
}

/// Packets land in order, but the bytes of one need not.
WV_EXPORT int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*op*/,
                                         std::uint32_t /*flags*/) {
  return 0;
}

WV_EXPORT int ibv_destroy_qp(ibv_qp* qp) {
  return call([qp] {
    require(qp != nullptr, "the queue pair is null");
    QueuePair& pair = QueuePair::of(qp);
    require(qp->handle == pair.id(), "the queue pair's handle is wrong", ENOENT);
    pair.owner().destroy(pair);
  });
}

WV_EXPORT int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  return as<Context>(verbs_get_ctx(context)).events.take(*event) ? 0 : -1;
}

WV_EXPORT void ibv_ack_async_event(ibv_async_event* event) {
  switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
      return ibv_ack_cq_events(event->element.cq, 1);
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return as<SharedReceiveQueue>(event->element.srq).unacknowledged.remove(1);
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return QueuePair::of(event->element.qp).unacknowledged.remove(1);
    default:
      return;
  }
}
