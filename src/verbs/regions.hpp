// The device's registrations, beside the NIC's own table of keys. A local span has the table's key,
// and a remote one the device's, unless its region is staged.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>

#include "gpu/platform.hpp"
#include "memory/region_table.hpp"
#include "transport/work.hpp"
#include "verbs/device.hpp"

namespace wv::verbs {

struct Mapping {
  Owned<ibv_mr> region{nullptr, nullptr};  ///< Null if it is staged.
  Home home = Home::staged;
  std::string how{};  ///< For GPU memory: by what means, or why not.
};

Mapping map_host(const Device& device, const Domain& domain, const memory::Registration& region);

/// Tries dma-buf, then nvidia-peermem, and otherwise leaves it staged.
Mapping map_gpu(const Device& device, const Domain& domain, const memory::Registration& region,
                const gpu::Sharing& sharing);

/// The local side of a request, as the device takes it.
struct Gather {
  std::array<ibv_sge, kMaxSegments> list;  // Left unset: this is made for every request.
  std::uint32_t count = 0;
  std::uint64_t size = 0;
  bool denied = false;
  bool staged = false;  ///< The device cannot reach it all, or not in one request.
  bool on_gpu = false;

  std::span<const ibv_sge> segments() const { return {list.data(), count}; }
};

/// Any number of lanes may look while nothing is added or removed.
class Regions {
 public:
  Regions(const memory::RegionTable& table, std::uint32_t max_segments)
      : table_(table), max_segments_(max_segments) {}

  void add(std::uint32_t key, Mapping mapping);
  Mapping remove(std::uint32_t key);
  const Mapping& at(std::uint32_t key) const { return mappings_.at(key); }

  const memory::RegionTable& table() const { return table_; }
  /// Whether any region has had GPUDirect.
  bool reach_gpu() const { return reach_gpu_; }

  /// Inline bytes get a size and no list.
  Gather gather(const transport::Buffers& buffers, ProtectionDomain domain, Access wanted) const;

  /// The table's key for what a peer names through the tunnel, or zero.
  std::uint32_t key_for(std::uint64_t remote_address, std::uint32_t remote_key) const;

 private:
  const memory::RegionTable& table_;
  const std::uint32_t max_segments_;
  std::unordered_map<std::uint32_t, Mapping> mappings_;
  std::unordered_map<std::uint32_t, std::uint32_t> keys_;  ///< By the device's remote key.
  bool reach_gpu_ = false;
};

}  // namespace wv::verbs
