#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/clock.hpp"
#include "link/udp_link.hpp"
#include "warpverbs/limits.hpp"

namespace wv::link {

/// One lane's links, one for each rail.
class RailLinks {
 public:
  /// As `UdpLink::open`, on every rail. Each finds a port for itself.
  static std::vector<std::unique_ptr<RailLinks>> open(std::span<const Interface> rails,
                                                      const Settings& settings,
                                                      std::uint32_t lanes);

  std::uint32_t size() const { return static_cast<std::uint32_t>(links_.size()); }
  UdpLink& operator[](std::uint32_t rail) const { return *links_[rail]; }

  /// Readable when any link has something.
  int descriptor() const { return poller_ ? poller_.get() : links_.front()->descriptor(); }
  void flush() const {
    for (const std::unique_ptr<UdpLink>& link : links_) link->flush();
  }

  /// True at most once a minute for each rail.
  bool may_warn(std::uint32_t rail, Time now) {
    if (now < quiet_until_.at(rail)) return false;
    quiet_until_.at(rail) = now + std::chrono::minutes(1);
    return true;
  }

 private:
  void watch_all();

  std::vector<std::unique_ptr<UdpLink>> links_;
  base::FileDescriptor poller_;  ///< Only for several.
  std::array<Time, kMaxRails> quiet_until_{};
};

}  // namespace wv::link
