#include "ibverbs/domain.hpp"

#include <endian.h>
#include <netinet/ip.h>

#include <cstring>

#include "ibverbs/adapter.hpp"
#include "ibverbs/addressing.hpp"

namespace wv::ibverbs {
namespace {

ProtectionDomain new_protection() {
  static std::uint32_t last = 0;
  return {++last};
}

ibv_td* allocate_thread_domain(ibv_context* context, ibv_td_init_attr* attributes) {
  return make([=] {
    require(attributes->comp_mask == 0, "comp_mask has unknown bits");
    return Context::of(context).create<ThreadDomain>();
  });
}

/// The allocators are for a device's own buffers, of which this one has none.
ibv_pd* allocate_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* attributes) {
  return make([=] {
    constexpr std::uint32_t kKnown =
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    require((attributes->comp_mask & ~kKnown) == 0, "comp_mask has unknown bits");
    Context& owner = Context::of(context);
    Domain& base = checked<Domain>(attributes->pd, &owner);
    require(attributes->td == nullptr || attributes->td->context == context,
            "the thread domain is of another context");
    return owner.create<Domain>(&base, static_cast<ThreadDomain*>(attributes->td));
  });
}

base::IpAddress mapped(std::uint32_t ipv4) {
  base::IpAddress ip{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
  std::memcpy(&ip.bytes[12], &ipv4, sizeof ipv4);
  return ip;
}

/// The way back to whoever sent a datagram. An IPv4 header is the last 20 of the 40 bytes.
ibv_global_route route_back(const ibv_grh& header) {
  const base::IpAddress& own = Adapter::get().ip();
  ibv_global_route route{};
  base::IpAddress destination;
  if (own.is_v4()) {
    iphdr ip{};
    std::memcpy(&ip, reinterpret_cast<const std::byte*>(&header + 1) - sizeof ip, sizeof ip);
    require(ip.version == 4, "the buffer does not start with the header of a datagram");
    route = {gid_of(mapped(ip.saddr)), 0, 0, ip.ttl, ip.tos};
    destination = mapped(ip.daddr);
  } else {
    ibv_grh ip{};
    std::memcpy(&ip, static_cast<const void*>(&header), sizeof ip);
    const std::uint32_t word = be32toh(ip.version_tclass_flow);
    require(word >> 28 == 6, "the buffer does not start with the header of a datagram");
    route = {ip.sgid, word & 0xfffff, 0, ip.hop_limit, static_cast<std::uint8_t>(word >> 20)};
    destination = ip_of(ip.dgid);
  }
  require(destination == own, "the datagram was not sent to a GID of this port");
  return route;
}

}  // namespace

Domain::Domain(Context& owner, Domain* base, ThreadDomain* threads)
    : Object(owner),
      ibv_pd{&owner.context, id()},
      base_(base),
      threads_(threads),
      protection_(base != nullptr ? base->protection_ : new_protection()) {}

AddressHandle::AddressHandle(Context& owner, Domain& in, const ibv_ah_attr& vector)
    : Object(owner),
      ibv_ah{&owner.context, &in, id()},
      domain(&in),
      peer(Adapter::get().route_to(vector, kNumberTag).peer().ip) {}

void add_domain_verbs(verbs_context& table) {
  table.alloc_td = allocate_thread_domain;
  table.dealloc_td = destroy<ThreadDomain>;
  table.alloc_parent_domain = allocate_parent_domain;
}

}  // namespace wv::ibverbs

using namespace wv::ibverbs;

WV_EXPORT ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return make([context] { return Context::of(context).create<Domain>(); });
}

WV_EXPORT int ibv_dealloc_pd(ibv_pd* pd) { return destroy<Domain>(pd); }

WV_EXPORT ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return make([=] {
    Domain& domain = checked<Domain>(pd);
    return domain.owner().create<AddressHandle>(domain, *attr);
  });
}

WV_EXPORT int ibv_destroy_ah(ibv_ah* ah) { return destroy<AddressHandle>(ah); }

WV_EXPORT int ibv_init_ah_from_wc(ibv_context* /*context*/, std::uint8_t port_num, ibv_wc* wc,
                                  ibv_grh* grh, ibv_ah_attr* ah_attr) {
  const int code = call([=] {
    *ah_attr = {{}, wc->slid, wc->sl, wc->dlid_path_bits, 0, 0, port_num};
    if ((wc->wc_flags & IBV_WC_GRH) == 0) return;
    require(port_num == kPort, "the only port is 1");
    ah_attr->is_global = 1;
    ah_attr->grh = route_back(*grh);
  });
  return code == 0 ? 0 : -1;
}

WV_EXPORT ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh,
                                        std::uint8_t port_num) {
  ibv_ah_attr vector{};
  if (ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &vector) != 0) return nullptr;
  return ibv_create_ah(pd, &vector);
}
