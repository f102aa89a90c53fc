#pragma once

#include <memory>
#include <string>

#include "link/interfaces.hpp"
#include "nic/lane_path.hpp"

namespace wv::nic {

/// The software RoCEv2 NIC.
class RocePath final : public LanePath {
 public:
  RocePath(const Settings& settings, std::string reason);

  NicInfo info() const override { return info_; }
  const link::Interface& interface() const { return interface_; }

 private:
  std::unique_ptr<LaneQueue> make_queue(std::uint32_t index, const QueueOptions& options) override;

  const link::Interface interface_;
  NicInfo info_;
};

}  // namespace wv::nic
