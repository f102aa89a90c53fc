#include <algorithm>

#include "ibverbs/queue_pair.hpp"

namespace wv::ibverbs {
namespace {

void require_depth(std::uint32_t depth) {
  require(depth >= 1 && depth <= kMostWorkRequests, "max_wr is not from 1 to max_srq_wr");
}

}  // namespace

SharedReceiveQueue::SharedReceiveQueue(Context& owner, Domain& domain,
                                       const ibv_srq_init_attr& attributes)
    : Object(owner, &Adapter::get()),
      ibv_srq{},
      limit_event{{{.srq = this}, IBV_EVENT_SRQ_LIMIT_REACHED}, &unacknowledged},
      domain_(&domain),
      most_segments_(attributes.attr.max_sge),
      receives_(domain.protection(), attributes.attr.max_wr, most_segments_) {
  context = &owner.context;
  srq_context = attributes.srq_context;
  pd = &domain;
  handle = id();
}

SharedReceiveQueue::Locked::Taken SharedReceiveQueue::Locked::take(
    transport::TakenReceive& receive) {
  const std::lock_guard lock(mutex);
  return transport::SharedReceiveQueue::take(receive);
}

int SharedReceiveQueue::post(ibv_recv_wr* request, ibv_recv_wr** bad) {
  const auto stop = [&](int code) {
    if (bad != nullptr) *bad = request;
    return code;
  };
  if (inherited()) return stop(EIO);
  const std::lock_guard lock(receives_.mutex);
  std::array<transport::Segment, kMaxSegments> list;
  for (; request != nullptr; request = request->next) {
    if (static_cast<std::uint32_t>(request->num_sge) > most_segments_) return stop(EINVAL);
    const transport::Buffers buffers = copy_list(request->sg_list, request->num_sge, list.data());
    if (receives_.post({request->wr_id, buffers}) != Status::ok) return stop(ENOMEM);
  }
  return 0;
}

void SharedReceiveQueue::modify(const ibv_srq_attr& attributes, int mask) {
  require((mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)) == 0, "the mask has unknown bits");
  const std::lock_guard lock(receives_.mutex);
  const std::uint32_t depth =
      (mask & IBV_SRQ_MAX_WR) != 0 ? attributes.max_wr : receives_.capacity();
  const std::uint32_t limit =
      (mask & IBV_SRQ_LIMIT) != 0 ? attributes.srq_limit : receives_.limit();
  require_depth(depth);
  require(limit <= depth, "srq_limit is over max_wr");
  require(depth == receives_.capacity() || receives_.resize(depth),
          "the queue holds more receives than the new size");
  receives_.arm(limit);
}

ibv_srq_attr SharedReceiveQueue::query() {
  const std::lock_guard lock(receives_.mutex);
  return {receives_.capacity(), most_segments_, receives_.limit()};
}

void add_shared_receive_verbs(verbs_context& table) {
  table.context.ops.post_srq_recv = [](ibv_srq* queue, ibv_recv_wr* request, ibv_recv_wr** bad) {
    return as<SharedReceiveQueue>(queue).post(request, bad);
  };
}

}  // namespace wv::ibverbs

using namespace wv::ibverbs;

WV_EXPORT ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  return make([=] {
    Domain& domain = checked<Domain>(pd);
    ibv_srq_attr& size = srq_init_attr->attr;
    require_depth(size.max_wr);
    require(size.max_sge <= wv::kMaxSegments, "max_sge is over max_srq_sge");
    size.max_sge = std::max(size.max_sge, 1U);
    return domain.owner().create<SharedReceiveQueue>(domain, *srq_init_attr);
  });
}

WV_EXPORT int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* srq_attr, int srq_attr_mask) {
  return call([=] { checked<SharedReceiveQueue>(srq).modify(*srq_attr, srq_attr_mask); });
}

WV_EXPORT int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* srq_attr) {
  return call([=] { *srq_attr = checked<SharedReceiveQueue>(srq).query(); });
}

WV_EXPORT int ibv_destroy_srq(ibv_srq* srq) { return destroy<SharedReceiveQueue>(srq); }
