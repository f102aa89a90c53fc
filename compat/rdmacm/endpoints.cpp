// The calls that read like sockets': rdma_getaddrinfo, and endpoints made from its results.
#include <netdb.h>
#include <rdma/rdma_verbs.h>

#include <algorithm>
#include <cstring>

#include "rdmacm/objects.hpp"

using namespace wv::rdmacm;

namespace {

constexpr int kResolveTimeoutMs = 2000;

// A result, with room for what it points to.
struct AddressInfo : rdma_addrinfo {
  AddressInfo() : rdma_addrinfo{} {}

  void set_source(const sockaddr* address, socklen_t size) {
    ai_src_addr = keep(source, address, ai_src_len = size);
  }
  void set_destination(const sockaddr* address, socklen_t size) {
    ai_dst_addr = keep(destination, address, ai_dst_len = size);
  }
  static sockaddr* keep(sockaddr_storage& place, const sockaddr* address, socklen_t size) {
    if (size == 0) return nullptr;
    require(address != nullptr && size <= sizeof place);
    return static_cast<sockaddr*>(std::memcpy(&place, address, size));
  }

  sockaddr_storage source{};
  sockaddr_storage destination{};
};

// Returns getaddrinfo's error.
int look_up(const char* node, const char* service, AddressInfo& info) {
  const bool passive = (info.ai_flags & RAI_PASSIVE) != 0;
  addrinfo wanted{};
  wanted.ai_flags = passive ? AI_PASSIVE : 0;
  if ((info.ai_flags & RAI_NUMERICHOST) != 0) wanted.ai_flags |= AI_NUMERICHOST;
  wanted.ai_family = info.ai_family;
  wanted.ai_socktype = info.ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM;
  addrinfo* list = nullptr;
  if (const int error = ::getaddrinfo(node, service, &wanted, &list); error != 0) return error;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> found(list, ::freeaddrinfo);
  info.ai_family = found->ai_family;
  if (passive) {
    info.set_source(found->ai_addr, found->ai_addrlen);
  } else {
    info.set_destination(found->ai_addr, found->ai_addrlen);
  }
  return 0;
}

int prepare_endpoint(rdma_cm_id* id, const rdma_addrinfo& info, ibv_pd* domain,
                     ibv_qp_init_attr* attributes) {
  if (attributes != nullptr) attributes->qp_type = id->qp_type;
  if ((info.ai_flags & RAI_PASSIVE) != 0) {
    if (rdma_bind_addr(id, info.ai_src_addr) != 0) return -1;
    return locked([&] {
      if (domain != nullptr) id->pd = domain;
      if (attributes != nullptr) id_of(id).for_requests = *attributes;
    });
  }
  if (rdma_resolve_addr(id, info.ai_src_addr, info.ai_dst_addr, kResolveTimeoutMs) != 0 ||
      rdma_resolve_route(id, kResolveTimeoutMs) != 0) {
    return -1;
  }
  return attributes != nullptr ? rdma_create_qp(id, domain, attributes) : 0;
}

int destroy_after_failure(rdma_cm_id* id) {
  const int error = errno;
  rdma_destroy_ep(id);
  errno = error;
  return -1;
}

}  // namespace

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                     rdma_addrinfo** res) {
  int lookup_error = 0;
  const int result = guarded([&] {
    require(res != nullptr && (node != nullptr || service != nullptr || hints != nullptr));
    const rdma_addrinfo given = hints != nullptr ? *hints : rdma_addrinfo{};
    require(given.ai_family != AF_IB, EAFNOSUPPORT);
    const bool datagram = given.ai_qp_type == IBV_QPT_UD || given.ai_port_space == RDMA_PS_UDP ||
                          given.ai_port_space == RDMA_PS_IPOIB;
    auto info = std::make_unique<AddressInfo>();
    info->ai_flags = given.ai_flags;
    info->ai_family = given.ai_family;
    info->ai_qp_type = datagram ? IBV_QPT_UD : IBV_QPT_RC;
    info->ai_port_space = datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
    if (given.ai_qp_type != 0) info->ai_qp_type = given.ai_qp_type;
    if (given.ai_port_space != 0) info->ai_port_space = given.ai_port_space;
    info->set_source(given.ai_src_addr, given.ai_src_len);
    if (node != nullptr || service != nullptr) {
      lookup_error = look_up(node, service, *info);
    } else {
      info->set_destination(given.ai_dst_addr, given.ai_dst_len);
    }
    if (lookup_error == 0) *res = info.release();
  });
  return result != 0 ? result : lookup_error;
}

void rdma_freeaddrinfo(rdma_addrinfo* res) {
  while (res != nullptr) delete static_cast<AddressInfo*>(std::exchange(res, res->ai_next));
}

int rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* res, ibv_pd* pd,
                   ibv_qp_init_attr* qp_init_attr) {
  const int checked = guarded([&] {
    require(id != nullptr && res != nullptr);
    const int type = res->ai_qp_type;
    require(type == 0 || type == IBV_QPT_RC || type == IBV_QPT_UC || type == IBV_QPT_UD,
            EOPNOTSUPP);
  });
  rdma_cm_id* made = nullptr;
  if (checked != 0 || rdma_create_id(nullptr, &made, nullptr,
                                     static_cast<rdma_port_space>(res->ai_port_space)) != 0) {
    return -1;
  }
  if (res->ai_qp_type != 0) made->qp_type = static_cast<ibv_qp_type>(res->ai_qp_type);
  if (prepare_endpoint(made, *res, pd, qp_init_attr) != 0) return destroy_after_failure(made);
  *id = made;
  return 0;
}

void rdma_destroy_ep(rdma_cm_id* id) {
  rdma_destroy_qp(id);
  rdma_destroy_srq(id);
  rdma_destroy_id(id);
}

int rdma_get_request(rdma_cm_id* listen, rdma_cm_id** id) {
  std::optional<ibv_qp_init_attr> attributes;
  const int checked = locked([&] {
    const Id& listener = id_of(listen);
    require(id != nullptr && listener.synchronous && listener.stage == Id::Stage::listening);
    attributes = listener.for_requests;
  });
  rdma_cm_event* event = nullptr;
  if (checked != 0 || rdma_get_cm_event(listen->channel, &event) != 0) return -1;
  rdma_cm_id* made = event->id;
  made->event = event;
  if (attributes && rdma_create_qp(made, listen->pd, &*attributes) != 0) {
    return destroy_after_failure(made);
  }
  *id = made;
  return 0;
}
