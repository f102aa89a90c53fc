#include "rdmacm/device.hpp"

#include <endian.h>
#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "ibverbs/private.h"
#include "rdmacm/objects.hpp"

namespace wv::rdmacm {
namespace {

constexpr std::uint32_t kReceives = 1024;
constexpr std::uint32_t kSends = 64;

ibv_context* open_device() {
  ibv_device** list = check(ibv_get_device_list(nullptr));
  errno = ENODEV;
  ibv_context* context = list[0] != nullptr ? ibv_open_device(list[0]) : nullptr;
  const int error = errno;
  ibv_free_device_list(list);
  require(context != nullptr, error);
  return context;
}

std::uint8_t depth_of(int most) { return static_cast<std::uint8_t>(std::min(most, 254)); }

}  // namespace

ibv_gid to_gid(const base::IpAddress& ip) {
  ibv_gid gid{};
  std::memcpy(gid.raw, ip.bytes.data(), sizeof gid);
  return gid;
}

base::IpAddress to_ip(const ibv_gid& gid) { return {std::to_array(gid.raw)}; }

ibv_ah_attr address_of(const base::IpAddress& ip, std::uint8_t traffic_class) {
  ibv_ah_attr address{};
  address.grh = {to_gid(ip), 0, kGidIndex, kHopLimit, traffic_class};
  address.is_global = 1;
  address.port_num = kPort;
  return address;
}

Device::Device()
    : context(open_device(), ibv_close_device),
      domain(check(ibv_alloc_pd(context.get())), ibv_dealloc_pd) {
  ibv_device_attr limits{};
  ibv_port_attr port{};
  ibv_gid gid{};
  check(ibv_query_device(context.get(), &limits));
  check(ibv_query_port(context.get(), kPort, &port));
  check(ibv_query_gid(context.get(), kPort, kGidIndex, &gid));
  interface = link::find_interface(to_ip(gid).to_string());
  guid = be64toh(limits.node_guid);
  mtu = static_cast<std::uint8_t>(port.active_mtu);
  responder_resources = depth_of(limits.max_qp_rd_atom);
  initiator_depth = depth_of(limits.max_qp_init_rd_atom);
}

void start_datagram_queue_pair(ibv_qp* queue_pair, std::uint32_t key) {
  ibv_qp_attr attributes{};
  attributes.qkey = key;
  attributes.port_num = kPort;
  const auto enter = [&](ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    check(ibv_modify_qp(queue_pair, &attributes, IBV_QP_STATE | mask));
  };
  enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  enter(IBV_QPS_RTR, 0);
  enter(IBV_QPS_RTS, IBV_QP_SQ_PSN);
}

ManagementPort::ManagementPort()
    : slots_(kReceives + 1),
      region_(check(ibv_reg_mr(device_.domain.get(), slots_.data(), slots_.size() * sizeof(Slot),
                               unsigned{IBV_ACCESS_LOCAL_WRITE})),
              ibv_dereg_mr),
      channel_(check(ibv_create_comp_channel(device_.context.get())), ibv_destroy_comp_channel),
      arrivals_(check(ibv_create_cq(device_.context.get(), kReceives, nullptr, channel_.get(), 0)),
                ibv_destroy_cq),
      departures_(check(ibv_create_cq(device_.context.get(), kSends, nullptr, nullptr, 0)),
                  ibv_destroy_cq),
      queue_pair_(nullptr, ibv_destroy_qp) {
  ibv_qp_init_attr attributes{};
  attributes.send_cq = departures_.get();
  attributes.recv_cq = arrivals_.get();
  attributes.cap = {kSends, kReceives, 1, 1, 0};
  attributes.qp_type = IBV_QPT_UD;
  attributes.sq_sig_all = 1;
  queue_pair_.reset(check(wv_create_management_qp(device_.domain.get(), &attributes)));
  restart();
  check(::fcntl(channel_->fd, F_SETFL, O_NONBLOCK));
}

cm::Peer ManagementPort::self() const {
  return {device_.interface.ip, wv_management_qp_number(queue_pair_->qp_num)};
}

void ManagementPort::rearm() {
  ibv_cq* queue = nullptr;
  void* unused = nullptr;
  while (ibv_get_cq_event(channel_.get(), &queue, &unused) == 0) ibv_ack_cq_events(queue, 1);
  ibv_req_notify_cq(arrivals_.get(), 0);
}

std::optional<ManagementPort::Arrival> ManagementPort::receive() {
  ibv_wc completion{};
  while (ibv_poll_cq(arrivals_.get(), 1, &completion) == 1) {
    if (completion.status != IBV_WC_SUCCESS) {
      restart();  // Anyone can send an overlong datagram, which may fail the queue pair.
      continue;
    }
    Slot& slot = slots_[completion.wr_id];
    ibv_ah_attr sender{};
    std::optional<Arrival> arrival;
    if (completion.byte_len == sizeof slot &&
        ibv_init_ah_from_wc(device_.context.get(), kPort, &completion, &slot.route, &sender) == 0) {
      arrival = {{to_ip(sender.grh.dgid), wv_management_qp_number(completion.src_qp)},
                 slot.datagram};
    }
    post_receive(completion.wr_id);
    if (arrival) return arrival;
  }
  return std::nullopt;
}

bool ManagementPort::send(const cm::Peer& peer, const cm::Datagram& datagram) {
  ibv_ah_attr address = address_of(peer.gid);
  const Owned<ibv_ah> handle(ibv_create_ah(device_.domain.get(), &address), ibv_destroy_ah);
  if (!handle) return false;
  cm::Datagram& buffer = slots_.back().datagram = datagram;
  ibv_sge piece{reinterpret_cast<std::uintptr_t>(buffer.data()), sizeof buffer, region_->lkey};
  ibv_send_wr request{};
  request.wr_id = ++sent_;
  request.sg_list = &piece;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.wr.ud = {handle.get(), peer.queue_pair, cm::kManagementQueueKey};
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(queue_pair_.get(), &request, &refused) != 0) return true;  // As if lost.

  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  ibv_wc completion{};
  while (completion.wr_id != sent_ && std::chrono::steady_clock::now() < deadline) {
    if (ibv_poll_cq(departures_.get(), 1, &completion) != 1) std::this_thread::yield();
  }
  return true;
}

void ManagementPort::restart() {
  ibv_qp_attr reset{};
  reset.qp_state = IBV_QPS_RESET;
  check(ibv_modify_qp(queue_pair_.get(), &reset, IBV_QP_STATE));
  ibv_wc stale{};
  while (ibv_poll_cq(arrivals_.get(), 1, &stale) == 1) {
  }
  start_datagram_queue_pair(queue_pair_.get(), cm::kManagementQueueKey);
  for (std::size_t i = 0; i < kReceives; ++i) post_receive(i);
}

void ManagementPort::post_receive(std::size_t index) {
  ibv_sge piece{reinterpret_cast<std::uintptr_t>(&slots_[index]), sizeof(Slot), region_->lkey};
  ibv_recv_wr request{index, nullptr, &piece, 1};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_recv(queue_pair_.get(), &request, &refused));
}

}  // namespace wv::rdmacm
