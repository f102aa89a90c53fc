#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "link/interfaces.hpp"
#include "nic/lane_path.hpp"
#include "nic/local_service.hpp"

namespace wv::nic {

/// The software RoCEv2 NIC. It also carries the local path, which each queue chooses for itself.
class RocePath final : public LanePath {
 public:
  /// `gpu` gives the PCI address of the GPU in use, or nothing. It is asked only with several
  /// rails.
  RocePath(const Settings& settings, std::string reason,
           const std::function<std::string()>& gpu = {});

  NicInfo info() const override { return info_; }
  const link::Interface& interface() const { return rails_.front(); }
  /// Null if the roce path was asked for.
  const LocalService* local() const { return local_.get(); }

 private:
  std::unique_ptr<LaneQueue> make_queue(std::uint32_t index, const QueueOptions& options) override;

  const std::vector<link::Interface> rails_;
  NicInfo info_;
  std::unique_ptr<LocalService> local_;  ///< Made with the first queue.
};

}  // namespace wv::nic
