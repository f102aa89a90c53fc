#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "gpu/runtime.hpp"
#include "nic/lane_path.hpp"
#include "verbs/completions.hpp"

namespace wv::verbs {

/// A NIC on a device of libibverbs. Its lanes post what CPU threads and kernels have written.
class VerbsPath final : public nic::LanePath {
 public:
  VerbsPath(const Settings& settings, std::shared_ptr<gpu::Platform> platform,
            const Library& library, const Port& port, std::string reason);
  ~VerbsPath() override { stop_lanes(); }

  std::uint32_t add_region(const memory::Registration& region) override;
  void remove_region(std::uint32_t key, const memory::Registration& region) noexcept override;
  nic::Exposure exposure(std::uint32_t key, const memory::Registration& region) override;
  NicInfo info() const override;

 private:
  std::unique_ptr<nic::LaneQueue> make_queue(std::uint32_t index,
                                             const QueueOptions& options) override;
  Mapping map_gpu_memory(Domain& domain, const memory::Registration& region);
  void tell_of(const Mapping& mapping);

  const std::shared_ptr<gpu::Platform> platform_;
  std::shared_ptr<gpu::Runtime> runtime_;  ///< Holds the word that flushes read.
  Device device_;
  Regions regions_;
  std::vector<Completions*> completions_;  ///< Of each lane.
  std::mutex mapping_;                     ///< Guards the set-up of flushes.
  mutable std::mutex telling_;
  NicInfo info_;
  bool told_of_staging_ = false;
};

}  // namespace wv::verbs
