#include "warpverbs/region.hpp"

#include "api/state.hpp"

namespace wv {

void Region::Release::operator()(api::RegionState* state) const noexcept {
  local::Service* service = state->nic->local();
  if (service != nullptr && state->span.kind() != MemoryKind::host) {
    service->remove_region(state->span.key());
  }
  state->nic->path().remove_region(state->span.key(), state->registration);
  delete state;
}

Span Region::span() const noexcept { return state_ ? state_->span : Span(); }

RemoteSpan Region::remote() const noexcept {
  const nic::Exposure exposure = state_ ? state_->exposure : nic::Exposure();
  RemoteSpan remote(exposure.address, span().size(), exposure.key);
  remote.bounds_known_ = true;
  return remote;
}

}  // namespace wv
