// Connecting, accepting and disconnecting, and the queue pair states that go with them.
#include <algorithm>
#include <cstring>

#include "rdmacm/service.hpp"

namespace wv::rdmacm {
namespace {

constexpr std::uint8_t kMostRetries = 7;
constexpr std::uint8_t kAckDelay = 15;

std::span<const std::byte> bytes_of(const void* data, std::uint8_t size) {
  return {static_cast<const std::byte*>(data), data != nullptr ? size : 0U};
}

void copy_private_data(const rdma_conn_param* given, std::span<std::byte> room) {
  if (given == nullptr) return;
  const auto data = bytes_of(given->private_data, given->private_data_len);
  require(data.size() <= room.size());
  std::ranges::copy(data, room.begin());
}

void fill_opening(const Id& id, const rdma_conn_param* given, std::span<std::byte> data) {
  cm::encode_ip_header({id.local, id.remote.ip}, data);
  copy_private_data(given, data.subspan(cm::IpHeader::kSize));
}

std::uint32_t queue_pair_number(const Id& id, const rdma_conn_param* given) {
  require(id.qp != nullptr || given != nullptr);
  return id.qp != nullptr ? id.qp->qp_num : given->qp_num;
}

// `offer` comes with the depths to use where the application leaves them open.
cm::Offer make_offer(const Id& id, const rdma_conn_param* given, cm::Offer offer) {
  const Device& device = Service::get().device();
  const auto choose = [](std::uint8_t asked, std::uint8_t wished, std::uint8_t most) {
    require(asked <= most || asked == RDMA_MAX_RESP_RES);
    return asked == RDMA_MAX_RESP_RES ? std::min(wished, most) : asked;
  };
  const rdma_conn_param open{nullptr, 0, RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH, 0, 0, kMostRetries,
                             0,       0};
  const rdma_conn_param& asked = given != nullptr ? *given : open;
  offer.queue_pair = queue_pair_number(id, given);
  offer.responder_resources =
      choose(asked.responder_resources, offer.responder_resources, device.responder_resources);
  offer.initiator_depth =
      choose(asked.initiator_depth, offer.initiator_depth, device.initiator_depth);
  offer.rnr_retries = std::min(asked.rnr_retry_count, kMostRetries);
  offer.flow_control = asked.flow_control != 0;
  offer.shared_receives = id.qp != nullptr ? id.qp->srq != nullptr : asked.srq != 0;
  return offer;
}

int ready_to_receive(const Id& id, ibv_qp_attr& attributes) {
  attributes.ah_attr = address_of(to_ip(id.path.dgid), id.traffic_class);
  attributes.path_mtu = static_cast<ibv_mtu>(id.path.mtu);
  attributes.dest_qp_num = id.theirs->queue_pair;
  attributes.rq_psn = id.ours.first_psn;
  const int mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  if (id.qp_type != IBV_QPT_RC) return mask;
  attributes.max_dest_rd_atomic =
      std::min(id.ours.responder_resources, Service::get().device().responder_resources);
  attributes.min_rnr_timer = 0;  // 655 ms, as Linux has it; programs count their retries in these.
  return mask | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

int ready_to_send(const Id& id, ibv_qp_attr& attributes) {
  attributes.sq_psn = id.theirs->first_psn;
  if (id.qp_type != IBV_QPT_RC) return IBV_QP_SQ_PSN;
  attributes.retry_cnt = id.retries;
  attributes.rnr_retry = id.theirs->rnr_retries;
  attributes.timeout = id.ack_timeout.value_or(kAckTimeout);
  attributes.max_rd_atomic =
      std::min(id.ours.initiator_depth, Service::get().device().initiator_depth);
  return IBV_QP_SQ_PSN | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT |
         IBV_QP_MAX_QP_RD_ATOMIC;
}

void start_queue_pair(const Id& id) {
  if (id.qp == nullptr) return;
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{};
    const int mask = attributes_for(id, state, attributes);
    check(ibv_modify_qp(id.qp, &attributes, mask));
  }
}

void connect(Id& id, const rdma_conn_param* given) {
  require(id.stage == Id::Stage::routed);
  require(id.remote.ip.is_unicast(), ENETUNREACH);
  Service& service = Service::get();
  const std::uint64_t wanted = destination_of(id, id.remote).service;
  if (id.is_datagram()) {
    cm::Lookup lookup{.service = wanted};
    fill_opening(id, given, lookup.data);
    service.open(id, lookup, is_this_host(id.remote.ip));
  } else {
    cm::Request request;
    request.service = wanted;
    if (id.qp_type == IBV_QPT_UC) request.transport = cm::Transport::unreliable;
    id.ours.responder_resources = id.ours.initiator_depth = RDMA_MAX_RESP_RES;
    request.offer = id.ours = make_offer(id, given, id.ours);
    request.path = {service.device().interface.ip,
                    id.remote.ip,
                    id.path.mtu,
                    0,
                    id.path.rate,
                    id.traffic_class,
                    kHopLimit,
                    id.ack_timeout.value_or(kAckTimeout)};
    request.retries = id.retries =
        given != nullptr ? std::min(given->retry_count, kMostRetries) : kMostRetries;
    fill_opening(id, given, request.data);
    service.open(id, request, is_this_host(id.remote.ip));
  }
  id.stage = Id::Stage::engaged;
}

void accept(Id& id, const rdma_conn_param* given) {
  require(id.connection != 0);
  cm::Manager& manager = Service::get().manager();
  require(manager.awaits_answer(id.connection));
  if (id.is_datagram()) {
    cm::LookupReply reply{.queue_pair = queue_pair_number(id, given), .queue_key = RDMA_UDP_QKEY};
    copy_private_data(given, reply.data);
    manager.accept(id.connection, reply, now());
    return;
  }
  cm::Reply reply{make_offer(id, given, id.ours), kAckDelay};
  copy_private_data(given, reply.data);
  id.ours = reply.offer;
  start_queue_pair(id);
  manager.accept(id.connection, reply, now());
}

int reject(rdma_cm_id* handle, cm::Reason reason, std::span<const std::byte> data) {
  return locked([&] {
    const Id& id = id_of(handle);
    require(data.size() <=
            (id.is_datagram() ? cm::LookupReply().data.size() : cm::Reject().data.size()));
    require(id.connection != 0 &&
            Service::get().manager().reject(id.connection, reason, data, now()));
  });
}

}  // namespace

int attributes_for(const Id& id, ibv_qp_state state, ibv_qp_attr& attributes) {
  require(id.verbs != nullptr && state >= IBV_QPS_INIT && state <= IBV_QPS_RTS);
  attributes = {};
  attributes.qp_state = state;
  attributes.port_num = kPort;
  const int initial = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  if (id.is_datagram()) {
    attributes.qkey = RDMA_UDP_QKEY;
    if (state == IBV_QPS_INIT) return initial | IBV_QP_QKEY;
    return IBV_QP_STATE | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0);
  }
  if (state == IBV_QPS_INIT) {
    if (id.stage == Id::Stage::engaged) attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (id.stage == Id::Stage::engaged && id.ours.responder_resources > 0) {
      attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    }
    return initial | IBV_QP_ACCESS_FLAGS;
  }
  require(id.theirs.has_value());
  return IBV_QP_STATE |
         (state == IBV_QPS_RTR ? ready_to_receive(id, attributes) : ready_to_send(id, attributes));
}

void complete_connection(Id& id, Event& event) {
  if (id.qp == nullptr) return;  // The application moves its own, and calls rdma_establish.
  cm::Manager& manager = Service::get().manager();
  if (guarded([&] { start_queue_pair(id); }) == 0) {
    event.event = RDMA_CM_EVENT_ESTABLISHED;
    manager.establish(id.connection, now());
  } else {
    event.event = RDMA_CM_EVENT_CONNECT_ERROR;
    event.status = -errno;
    fail_queue_pair(id);
    manager.reject(id.connection, cm::Reason::consumer, {}, now());
  }
}

void fail_queue_pair(const Id& id) {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  if (id.qp != nullptr) ibv_modify_qp(id.qp, &attributes, IBV_QP_STATE);
}

}  // namespace wv::rdmacm

using namespace wv::rdmacm;

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  return operate(id, [&](Id& self) { connect(self, conn_param); });
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  bool waits = false;
  const int result = locked([&] {
    Id& self = id_of(id);
    accept(self, conn_param);
    waits = self.synchronous && !self.is_datagram();  // A lookup has no third message.
  });
  return waits ? await_event(id) : result;
}

int rdma_establish(rdma_cm_id* id) {
  return locked([&] {
    const Id& self = id_of(id);
    require(self.qp == nullptr && self.connection != 0);
    require(Service::get().manager().establish(self.connection, now()));
  });
}

int rdma_reject(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
  return reject(id, wv::cm::Reason::consumer, bytes_of(private_data, private_data_len));
}

int rdma_reject_ece(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
  return reject(id, wv::cm::Reason::vendor_option, bytes_of(private_data, private_data_len));
}

int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  return locked([&] {
    const Id& self = id_of(id);
    require(self.connection != 0 && event == IBV_EVENT_COMM_EST);
    require(Service::get().manager().assume_established(self.connection, now()), EISCONN);
  });
}

int rdma_disconnect(rdma_cm_id* id) {
  bool waits = false;
  const int result = locked([&] {
    const Id& self = id_of(id);
    require(self.verbs != nullptr);
    fail_queue_pair(self);
    require(self.connection != 0);
    const bool asked = Service::get().manager().disconnect(self.connection, now());
    // The peer may have been first, and the application may have seen that already.
    waits = self.synchronous && (asked || !self.events->empty());
  });
  return waits ? await_event(id) : result;
}

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  return locked([&] {
    require(qp_attr != nullptr && qp_attr_mask != nullptr);
    *qp_attr_mask = attributes_for(id_of(id), qp_attr->qp_state, *qp_attr);
  });
}

int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* ece) {
  return locked([&] {
    Id& self = id_of(id);
    require(self.qp == nullptr && ece != nullptr && ece->vendor_id != 0 && ece->comp_mask == 0);
    self.ours.vendor = ece->vendor_id;
    self.ours.options = ece->options;
  });
}

int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* ece) {
  return locked([&] {
    const Id& self = id_of(id);
    require(self.qp == nullptr && ece != nullptr);
    const wv::cm::Offer theirs = self.theirs.value_or(wv::cm::Offer());
    *ece = {theirs.vendor, theirs.options, 0};
  });
}
