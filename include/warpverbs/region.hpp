#pragma once

#include <cstdint>
#include <memory>

#include "warpverbs/span.hpp"

namespace wv {

namespace api {
struct RegionState;
}

/// What may be done to a region. Sending from it and writing from it are always allowed.
enum class Access : std::uint8_t {
  none = 0,
  local_write = 1,  ///< Be the target of this process's reads, receives and atomics.
  remote_write = 2,
  remote_read = 4,
  remote_atomic = 8,  ///< Includes `then_add`.
  all = 15,
};

constexpr Access operator|(Access left, Access right) {
  // NOLINTNEXTLINE(*EnumCastOutOfRange): any set of rights is a value.
  return static_cast<Access>(static_cast<unsigned>(left) | static_cast<unsigned>(right));
}

/// Whether `granted` has every right in `wanted`.
constexpr bool allows(Access granted, Access wanted) { return (granted | wanted) == granted; }

/// A queue reaches only the regions of its own domain. Every NIC has the default one.
struct ProtectionDomain {
  std::uint32_t number = 0;
  bool operator==(const ProtectionDomain&) const = default;
};

/// Registered memory, from `Nic::register_memory`. Destroy it before freeing the memory: once the
/// destructor returns, neither the NIC nor a peer touches those bytes again.
class Region {
 public:
  Region() = default;

  /// The whole region, for this process's operations. Empty for a default or moved-from region.
  Span span() const noexcept;
  Span span(std::uint64_t offset, std::uint64_t size) const noexcept {
    return span().subspan(offset, size);
  }
  Signal signal(std::uint64_t offset) const noexcept { return Signal(span().subspan(offset)); }

  /// The whole region, for peers.
  RemoteSpan remote() const noexcept;
  RemoteSignal remote_signal(std::uint64_t offset) const noexcept {
    return RemoteSignal(remote().subspan(offset));
  }

 private:
  friend class Nic;
  struct Release {
    void operator()(api::RegionState* state) const noexcept;
  };
  std::unique_ptr<api::RegionState, Release> state_;
};

}  // namespace wv
