// The verbs objects that an ID can own, and its multicast groups.
#include <rdma/rdma_verbs.h>

#include <algorithm>
#include <cstring>

#include "rdmacm/service.hpp"

namespace wv::rdmacm {
namespace {

constexpr std::uint32_t kMulticastQueuePair = 0xffffff;

// The ID is the queue's context, where rdma_get_send_comp expects it.
ibv_cq* make_queue(Id& id, std::uint32_t size, ibv_comp_channel*& channel, ibv_cq*& queue) {
  if (queue != nullptr) return queue;
  channel = check(ibv_create_comp_channel(id.verbs));
  const int entries = static_cast<int>(std::max(size, 1U));
  return queue = check(ibv_create_cq(id.verbs, entries, static_cast<rdma_cm_id*>(&id), channel, 0));
}

// Without the lock, since destroying a queue waits for its events to be acknowledged.
void destroy_queues(rdma_cm_id& id) {
  const int error = errno;
  for (ibv_cq** queue : {&id.send_cq, &id.recv_cq}) {
    if (*queue != nullptr) ibv_destroy_cq(std::exchange(*queue, nullptr));
  }
  for (ibv_comp_channel** channel : {&id.send_cq_channel, &id.recv_cq_channel}) {
    if (*channel != nullptr) ibv_destroy_comp_channel(std::exchange(*channel, nullptr));
  }
  errno = error;
}

void create_queue_pair(Id& id, ibv_qp_init_attr_ex& attributes) {
  if ((attributes.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || attributes.pd == nullptr) {
    attributes.comp_mask |= IBV_QP_INIT_ATTR_PD;
    attributes.pd = id.pd;
  }
  require(attributes.pd->context == id.verbs);
  if (attributes.srq == nullptr) attributes.srq = id.srq;
  ibv_srq_attr shared{};
  if (attributes.srq != nullptr) check(ibv_query_srq(attributes.srq, &shared));
  const ibv_qp_cap& sizes = attributes.cap;
  if (attributes.send_cq == nullptr) {
    attributes.send_cq = make_queue(id, sizes.max_send_wr, id.send_cq_channel, id.send_cq);
  }
  if (attributes.recv_cq == nullptr) {
    attributes.recv_cq =
        make_queue(id, std::max(sizes.max_recv_wr, shared.max_wr), id.recv_cq_channel, id.recv_cq);
  }

  Owned<ibv_qp> made(check(ibv_create_qp_ex(id.verbs, &attributes)), ibv_destroy_qp);
  if (id.is_datagram()) {
    start_datagram_queue_pair(made.get(), RDMA_UDP_QKEY);
  } else {
    ibv_qp_attr initial{};
    const int mask = attributes_for(id, IBV_QPS_INIT, initial);
    check(ibv_modify_qp(made.get(), &initial, mask));
  }
  id.pd = attributes.pd;
  id.qp = made.release();
}

auto find_group(Id& id, const base::IpAddress& address) {
  return std::ranges::find(id.groups, address, &Group::address);
}

int join(rdma_cm_id* handle, const sockaddr* native, bool receives, void* context) {
  return operate(handle, [&](Id& id) {
    const base::IpAddress address = address_from(native).ip;
    const bool is_group =
        address.is_v4() ? address.bytes[12] >> 4 == 0xe : address.bytes[0] == 0xff;
    require(id.verbs != nullptr && id.is_datagram() && is_group);
    require(id.stage == Id::Stage::bound || id.stage == Id::Stage::resolved);
    require(find_group(id, address) == id.groups.end(), EADDRINUSE);
    id.groups.push_back({address, receives});
    // In RoCEv2, a group's GID is its IP address.
    id.post(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud = {
        context, 0, address_of(address, id.traffic_class), kMulticastQueuePair, RDMA_UDP_QKEY};
  });
}

void detach(const Id& id, Group& group) {
  const ibv_gid gid = to_gid(group.address);
  if (std::exchange(group.attached, false) && id.qp != nullptr) ibv_detach_mcast(id.qp, &gid, 0);
}

}  // namespace

void complete_join(Id& id, Event& event) {
  const ibv_gid& gid = event.param.ud.ah_attr.grh.dgid;
  const auto group = find_group(id, to_ip(gid));
  if (id.qp == nullptr || group == id.groups.end() || !group->receives) return;
  event.status = -ibv_attach_mcast(id.qp, &gid, 0);
  group->attached = event.status == 0;
  if (!group->attached) event.event = RDMA_CM_EVENT_MULTICAST_ERROR;
}

}  // namespace wv::rdmacm

using namespace wv::rdmacm;

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* qp_init_attr) {
  bool began = false;
  const int result = locked([&] {
    Id& self = id_of(id);
    require(qp_init_attr != nullptr && self.verbs != nullptr && self.qp == nullptr);
    began = true;
    ibv_qp_init_attr_ex attributes = *qp_init_attr;
    create_queue_pair(self, attributes);
    *qp_init_attr = attributes;
  });
  if (result != 0 && began) destroy_queues(*id);
  return result;
}

// Each extended structure begins with the plain one.
int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  if (qp_init_attr == nullptr) return rdma_create_qp_ex(id, nullptr);
  constexpr std::size_t kShared = offsetof(ibv_qp_init_attr_ex, comp_mask);
  ibv_qp_init_attr_ex extended{};
  std::memcpy(&extended, qp_init_attr, kShared);
  extended.comp_mask = IBV_QP_INIT_ATTR_PD;
  extended.pd = pd;
  if (rdma_create_qp_ex(id, &extended) != 0) return -1;
  std::memcpy(qp_init_attr, &extended, kShared);
  return 0;
}

void rdma_destroy_qp(rdma_cm_id* id) {
  ibv_qp* queue_pair = nullptr;
  locked([&] {
    Id& self = id_of(id);
    for (Group& group : self.groups) detach(self, group);
    queue_pair = std::exchange(self.qp, nullptr);
  });
  if (queue_pair == nullptr) return;
  ibv_destroy_qp(queue_pair);
  destroy_queues(*id);
}

int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* attr) {
  return locked([&] {
    Id& self = id_of(id);
    require(attr != nullptr && (attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0);
    require(self.verbs != nullptr && self.srq == nullptr);
    if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0 || attr->pd == nullptr) {
      attr->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
      attr->pd = self.pd;
    }
    self.srq = check(ibv_create_srq_ex(self.verbs, attr));
  });
}

int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attr) {
  if (attr == nullptr) return rdma_create_srq_ex(id, nullptr);
  ibv_srq_init_attr_ex extended{};
  extended.srq_context = attr->srq_context;
  extended.attr = attr->attr;
  extended.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD;
  extended.srq_type = IBV_SRQT_BASIC;
  extended.pd = pd;
  if (rdma_create_srq_ex(id, &extended) != 0) return -1;
  attr->attr = extended.attr;
  return 0;
}

void rdma_destroy_srq(rdma_cm_id* id) {
  ibv_srq* queue = nullptr;
  locked([&] { queue = std::exchange(id_of(id).srq, nullptr); });
  if (queue != nullptr) ibv_destroy_srq(queue);
}

int rdma_join_multicast(rdma_cm_id* id, sockaddr* addr, void* context) {
  return join(id, addr, true, context);
}

int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* mc_join_attr, void* context) {
  const int result = guarded([&] {
    require(mc_join_attr != nullptr);
    require(mc_join_attr->comp_mask < RDMA_CM_JOIN_MC_ATTR_RESERVED, EOPNOTSUPP);
    require(mc_join_attr->comp_mask == RDMA_CM_JOIN_MC_ATTR_RESERVED - 1 &&
            mc_join_attr->join_flags < RDMA_MC_JOIN_FLAG_RESERVED);
  });
  if (result != 0) return result;
  const bool receives = mc_join_attr->join_flags == RDMA_MC_JOIN_FLAG_FULLMEMBER;
  return join(id, mc_join_attr->addr, receives, context);
}

int rdma_leave_multicast(rdma_cm_id* id, sockaddr* addr) {
  return locked([&] {
    Id& self = id_of(id);
    const auto group = find_group(self, address_from(addr).ip);
    require(group != self.groups.end(), EADDRNOTAVAIL);
    detach(self, *group);
    self.events->extract([&](const Event& event) {
      return event.id == id && event.event == RDMA_CM_EVENT_MULTICAST_JOIN &&
             to_ip(event.param.ud.ah_attr.grh.dgid) == group->address;
    });
    self.groups.erase(group);
  });
}
