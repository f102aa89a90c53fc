#pragma once

#include <bitset>
#include <cstdint>
#include <map>
#include <memory>

#include "gpu/runtime.hpp"
#include "local/gpu_words.hpp"
#include "local/messages.hpp"
#include "warpverbs/detail/direct_table.hpp"

namespace wv::local {

/// A region of this NIC's that kernels can address.
struct Reachable {
  std::uint32_t key = 0;
  memory::Registration region;
};

/// The host's end of one queue's `DirectTable`. Application threads make and destroy it.
class Table {
 public:
  Table(gpu::Runtime& runtime, GpuWords words);
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  ~Table();

  detail::DirectTable* on_gpu() const { return table_; }

  // One thread at a time may call these three. Each returns whether the GPU did it by the deadline.
  bool open(const Offer& offer, std::shared_ptr<const cuda::Mapping> mapping, Time deadline);
  /// Returns when no kernel is in the region, and none can enter.
  bool shut(std::uint32_t key, Time deadline);
  bool shut_all(Time deadline);

  // These two only begin, and may be called beside the others.
  void add_own(const Reachable& own, Time deadline);
  void remove_own(std::uint32_t key, Time deadline);

 private:
  struct Opened {
    detail::Word permit = 0;
    std::shared_ptr<const cuda::Mapping> mapping;
  };

  GpuWords words_;
  std::shared_ptr<void> memory_;
  detail::DirectTable* table_;
  std::map<std::uint32_t, Opened> opened_;   ///< By key.
  std::bitset<detail::kTablePlaces> taken_;  ///< A place that was not seen to empty stays so.
};

}  // namespace wv::local
