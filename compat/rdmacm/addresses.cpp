// Binding, listening, and resolving addresses and routes.
#include <arpa/inet.h>

#include <algorithm>
#include <bit>

#include "base/system.hpp"
#include "rdmacm/service.hpp"
#include "warpverbs/error.hpp"

namespace wv::rdmacm {
namespace {

using base::IpAddress;
using base::SocketAddress;

constexpr int kMaxBacklog = 1024;
constexpr std::uint16_t kFirstEphemeral = 32768;
constexpr std::uint16_t kEphemeralPorts = 28232;

bool is_wildcard(const IpAddress& ip) { return ip == wildcard_like(ip); }

IpAddress loopback_like(const IpAddress& ip) {
  return IpAddress::parse(ip.is_v4() ? "127.0.0.1" : "::1").value();
}

std::uint16_t next_ephemeral_port() {
  static std::uint32_t next = base::unpredictable_u32();
  return static_cast<std::uint16_t>(kFirstEphemeral + next++ % kEphemeralPorts);
}

// IPv6's wildcard covers IPv4's too.
std::vector<IpAddress> addresses_covered(const Id& id) {
  if (id.local.ip != IpAddress() || id.only_v6) return {id.local.ip};
  return {id.local.ip, IpAddress::parse("0.0.0.0").value()};
}

bool overlaps_another(const Destination& wanted) {
  const auto held = [&](const IpAddress& ip) {
    return ip.is_v4() == wanted.ip.is_v4() && Directory::is_held(port_name({wanted.service, ip}));
  };
  if (!is_wildcard(wanted.ip)) return held(wildcard_like(wanted.ip));
  return std::ranges::any_of(link::list_interfaces(), held, &link::Interface::ip) ||
         (wanted.ip.is_v4() && Directory::is_held_on_loopback(wanted.service));
}

// We take our name before we look for others, so that two rivals cannot both win.
bool reserve_port(Id& id) {
  for (const IpAddress& ip : addresses_covered(id)) {
    const Destination wanted = destination_of(id, {ip, id.local.port});
    const bool taken = Service::get().directory().hold(port_name(wanted));
    if (taken) id.names.push_back(port_name(wanted));
    if (!taken || overlaps_another(wanted)) {
      drop_names(id);
      return false;
    }
  }
  return true;
}

// A port that will only be connected from is a label, and need not cost a descriptor.
void bind(Id& id, const SocketAddress& address, bool may_listen) {
  require(id.stage == Id::Stage::idle);
  require(is_wildcard(address.ip) || is_this_host(address.ip), EADDRNOTAVAIL);
  id.local = address;
  if (address.port != 0) {
    require(reserve_port(id), EADDRINUSE);
    if (id.reuses_address) drop_names(id);  // It is shared until somebody listens.
  } else {
    int tries = kEphemeralPorts;
    do {
      require(tries-- > 0, EADDRNOTAVAIL);
      id.local.port = next_ephemeral_port();
    } while (may_listen && !reserve_port(id));
  }
  if (!is_wildcard(address.ip)) attach_device(id);
  id.stage = Id::Stage::bound;
  publish_addresses(id);
}

void listen(Id& id, int backlog) {
  if (id.stage == Id::Stage::idle) bind(id, {IpAddress::parse("0.0.0.0").value(), 0}, true);
  require(id.stage == Id::Stage::bound || id.stage == Id::Stage::listening);
  if (id.stage == Id::Stage::listening) return;
  Service& service = Service::get();
  service.start();
  // It may have been sharing its port, or an option may have changed what it covers.
  if (id.names.size() != addresses_covered(id).size()) {
    drop_names(id);
    require(reserve_port(id), EADDRINUSE);
  }
  const std::size_t ports = id.names.size();
  for (const IpAddress& ip : addresses_covered(id)) {
    const std::string name = listener_name(destination_of(id, {ip, id.local.port}));
    if (!service.directory().hold(name)) {
      drop_names(id, ports);
      refuse(EADDRINUSE);
    }
    id.names.push_back(name);
    handles().listeners[name] = &id;
  }
  id.backlog = backlog > 0 ? std::min(backlog, kMaxBacklog) : kMaxBacklog;
  id.stage = Id::Stage::listening;
}

// Zero if there is no route.
std::uint8_t mtu_towards(const IpAddress& peer) {
  const Service& service = Service::get();
  const Device& device = service.device();
  if (!peer.is_unicast() || is_this_host(peer)) return device.mtu;
  try {
    const std::uint32_t bytes =
        link::largest_roce_mtu(link::route_mtu(device.interface, peer), peer.is_v4());
    return std::min(device.mtu, static_cast<std::uint8_t>(std::bit_width(bytes / 256)));
  } catch (const Error& error) {
    service.warn(error.what());
    return 0;
  }
}

void resolve_address(Id& id, const sockaddr* source, SocketAddress remote) {
  if (is_wildcard(remote.ip)) remote.ip = loopback_like(remote.ip);
  if (id.stage == Id::Stage::idle) {
    const bool given = source != nullptr && source->sa_family != AF_UNSPEC;
    const SocketAddress local =
        given ? address_from(source) : SocketAddress{wildcard_like(remote.ip)};
    require(local.ip.is_v4() == remote.ip.is_v4());
    bind(id, local, false);
  }
  require(id.stage == Id::Stage::bound && id.local.ip.is_v4() == remote.ip.is_v4());
  id.remote = remote;
  const std::uint8_t mtu = mtu_towards(remote.ip);
  if (mtu == 0) {
    id.post(RDMA_CM_EVENT_ADDR_ERROR, -ENETUNREACH);
    return;
  }
  if (is_wildcard(id.local.ip)) {
    const IpAddress& ours = Service::get().device().interface.ip;
    if (is_this_host(remote.ip)) {
      id.local.ip = remote.ip;
    } else if (ours.is_v4() == remote.ip.is_v4()) {
      id.local.ip = ours;
    }
  }
  attach_device(id);
  id.path.mtu = mtu;
  id.route.addr.addr.ibaddr.dgid = to_gid(remote.ip);
  id.stage = Id::Stage::resolved;
  publish_addresses(id);
  id.post(RDMA_CM_EVENT_ADDR_RESOLVED);
}

}  // namespace

bool is_this_host(const IpAddress& ip) {
  return ip.is_loopback() || std::ranges::count(link::list_interfaces(), ip, &link::Interface::ip);
}

Destination destination_of(const Id& id, const SocketAddress& address) {
  return {cm::ip_service(static_cast<std::uint16_t>(id.ps), address.port), address.ip};
}

SocketAddress address_from(const sockaddr* native) {
  require(native != nullptr && native->sa_family != AF_UNSPEC);
  require(native->sa_family == AF_INET || native->sa_family == AF_INET6, EAFNOSUPPORT);
  return SocketAddress::from_native(*native);
}

void publish_addresses(Id& id) {
  const std::uint32_t scope = Service::get().device().interface.index;
  id.local.to_native(id.route.addr.src_storage, scope);
  if (id.stage >= Id::Stage::resolved) id.remote.to_native(id.route.addr.dst_storage, scope);
}

void attach_device(Id& id) {
  const Device& device = Service::get().device();
  id.verbs = device.context.get();
  if (id.pd == nullptr) id.pd = device.domain.get();
  id.port_num = kPort;
  id.route.addr.addr.ibaddr.sgid = to_gid(device.interface.ip);
  id.route.addr.addr.ibaddr.pkey = 0xffff;
}

void set_path(Id& id, const IpAddress& peer, std::uint8_t mtu) {
  constexpr std::uint8_t kExactly = 2;
  rdma_ib_addr& ends = id.route.addr.addr.ibaddr;
  ibv_sa_path_rec& path = id.path;
  path.dgid = ends.dgid = to_gid(peer);
  path.sgid = ends.sgid;
  path.hop_limit = kHopLimit;
  path.traffic_class = id.traffic_class;
  path.reversible = 1;
  path.numb_path = 1;
  path.pkey = ends.pkey;
  path.mtu_selector = path.rate_selector = path.packet_life_time_selector = kExactly;
  path.mtu = mtu;
  path.rate = IBV_RATE_10_GBPS;
  path.packet_life_time = kAckTimeout - 1;
  id.route.path_rec = &path;
  id.route.num_paths = 1;
}

}  // namespace wv::rdmacm

using namespace wv::rdmacm;

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  return locked([&] { bind(id_of(id), address_from(addr), true); });
}

int rdma_listen(rdma_cm_id* id, int backlog) {
  return locked([&] { listen(id_of(id), backlog); });
}

// Neither of these waits for the network, so neither needs its timeout.
int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int /*timeout_ms*/) {
  return operate(id, [&](Id& self) { resolve_address(self, src_addr, address_from(dst_addr)); });
}

int rdma_resolve_route(rdma_cm_id* id, int /*timeout_ms*/) {
  return operate(id, [&](Id& self) {
    require(self.stage == Id::Stage::resolved);
    set_path(self, self.remote.ip, self.path.mtu);
    self.stage = Id::Stage::routed;
    self.post(RDMA_CM_EVENT_ROUTE_RESOLVED);
  });
}

// Both families keep the port in the same place.
__be16 rdma_get_src_port(rdma_cm_id* id) { return id->route.addr.src_sin.sin_port; }
__be16 rdma_get_dst_port(rdma_cm_id* id) { return id->route.addr.dst_sin.sin_port; }
