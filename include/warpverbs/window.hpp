#pragma once

#include <cstdint>
#include <vector>

#include "warpverbs/region.hpp"
#include "warpverbs/span.hpp"

namespace wv {

/// Memory that every rank has registered and told the others about, from `World::expose`.
///
/// Destroying it is not collective: it deregisters this rank's part at once, and a peer that still
/// uses that part gets `Status::remote_access_error`. Call `World::barrier` first if one might.
class Window {
 public:
  Window() = default;

  /// This rank's part.
  Span span() const noexcept { return region_.span(); }
  Span span(std::uint64_t offset, std::uint64_t size) const noexcept {
    return region_.span(offset, size);
  }
  Signal signal(std::uint64_t offset) const noexcept { return region_.signal(offset); }
  const Region& region() const noexcept { return region_; }

  /// Any rank's part, this one's included. Throws `Error` if there is no such rank.
  RemoteSpan remote(int rank) const;
  RemoteSignal remote_signal(int rank, std::uint64_t offset) const {
    return RemoteSignal(remote(rank).subspan(offset));
  }

 private:
  friend class World;
  Region region_;
  std::vector<RemoteSpan> remotes_;
};

}  // namespace wv
