#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "gpu/mover_thread.hpp"
#include "gpu/platform.hpp"
#include "nic/path.hpp"
#include "warpverbs/detail/direct_table.hpp"

namespace wv::gpu {

/// A kernel that outlives its queue should find it closed, not find another queue in its place.
inline constexpr std::size_t kPortsLeftClosed = 64;

/// What all the NICs of a process share on one GPU: the table through which any waiter finds any
/// lane, the mover, and the memory of lanes and queues. That memory is handed round and never
/// freed early: a kernel of one NIC may be looking at another's, and freeing waits for kernels.
class Runtime {
 public:
  /// The one for this GPU, which lives while anyone holds it.
  static std::shared_ptr<Runtime> of(const std::shared_ptr<Platform>& platform, int ordinal,
                                     LogLevel log);

  Runtime(std::shared_ptr<Platform> platform, int ordinal, LogLevel log);

  /// Returns an index for `lane`. Throws `Error` past `kMaxLanesPerGpu`.
  std::uint32_t take_lane();
  /// Once no progress thread uses it.
  void give_back_lane(std::uint32_t index);
  nic::GpuLane lane(std::uint32_t index);

  nic::KernelPort take_port(std::uint32_t receive_depth);
  /// Once its queue is closed.
  void give_back_port(const nic::KernelPort& port, std::uint32_t receive_depth);

  /// Zeroed GPU or pinned memory, aligned to 128, that is lent again once its holders let go. They
  /// must do so before the runtime ends. `size` is a multiple of 8. The last `left_alone` blocks
  /// to come back are not lent.
  std::shared_ptr<void> borrow(MemoryKind kind, std::size_t size, std::size_t left_alone = 0);

  Device& device() const { return *device_; }
  /// A word of GPU memory that nothing writes, on a page of its own.
  void* spare_word();
  /// Where the batches of queues on the local path are kept until they are committed.
  detail::NoteStore* note_store();
  /// `Device::load_pages`, unless that has been done.
  void load_pages();

  int ordinal() const { return ordinal_; }
  detail::GpuState* state() const { return state_; }
  const detail::GpuHost* host() const { return host_; }
  std::uint64_t mover_launches() const { return mover_.launches(); }

 private:
  /// Hands out pieces of larger blocks, since each allocation costs a trip into the driver.
  struct Arena {
    std::byte* next = nullptr;
    std::size_t left = 0;
  };
  void* carve(Arena& arena, std::size_t size, void* (Device::*allocate)(std::size_t));
  bool reset_if_finished(std::uint32_t index);

  const std::shared_ptr<Platform> platform_;
  const int ordinal_;
  const std::unique_ptr<Device> device_;
  detail::GpuHost* const host_;
  detail::GpuState* const state_;

  std::mutex mutex_;
  std::vector<detail::LaneHost*> lanes_;
  std::vector<std::uint32_t> spare_lanes_;
  std::map<std::uint32_t, std::deque<nic::KernelPort>> spare_ports_;  ///< By receive depth.
  std::map<std::pair<MemoryKind, std::size_t>, std::vector<void*>> spare_blocks_;
  Arena pinned_arena_;
  Arena gpu_arena_;
  void* spare_word_ = nullptr;
  void* note_store_ = nullptr;
  std::atomic<bool> has_pages_ = false;

  MoverThread mover_;
};

}  // namespace wv::gpu
