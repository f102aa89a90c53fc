// Protection domains, and the address handles that they hold.
#pragma once

#include "ibverbs/object.hpp"
#include "link/route.hpp"
#include "warpverbs/region.hpp"

namespace wv::ibverbs {

/// The four rights have the same bits as `ibv_access_flags`.
inline Access rights_in(unsigned flags) {
  return static_cast<Access>(flags & static_cast<unsigned>(Access::all));
}

/// A promise about threads, which this device has no use for.
struct ThreadDomain final : Object, ibv_td {
  explicit ThreadDomain(Context& owner) : Object(owner), ibv_td{&owner.context} {}
};

/// A protection domain, or a parent domain that stands for one.
class Domain final : public Object, public ibv_pd {
 public:
  explicit Domain(Context& owner, Domain* base = nullptr, ThreadDomain* threads = nullptr);

  ProtectionDomain protection() const { return protection_; }
  bool is_parent() const { return base_.get() != nullptr; }

 private:
  const Use<Domain> base_;
  const Use<ThreadDomain> threads_;
  const ProtectionDomain protection_;
};

struct AddressHandle final : Object, ibv_ah {
  AddressHandle(Context& owner, Domain& in, const ibv_ah_attr& vector);

  const Use<Domain> domain;
  const base::IpAddress peer;
};

}  // namespace wv::ibverbs
