#include "gpu/runtime.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/fail.hpp"
#include "warpverbs/detail/receive_result.hpp"

namespace wv::gpu {
namespace {

using detail::Word;

constexpr std::size_t kArenaBlock = 1U << 20;

template <class T>
T* as(void* memory) {
  return static_cast<T*>(memory);
}

template <class T>
void set(Device& device, T& on_gpu, const T& value) {
  device.upload(&on_gpu, &value, sizeof value);  // NOLINT(bugprone-sizeof-expression)
}

}  // namespace

std::shared_ptr<Runtime> Runtime::of(const std::shared_ptr<Platform>& platform, int ordinal,
                                     LogLevel log) {
  static std::mutex mutex;
  static std::map<std::pair<const Platform*, int>, std::weak_ptr<Runtime>> runtimes;
  const std::lock_guard lock(mutex);
  std::erase_if(runtimes, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Runtime>& known = runtimes[{platform.get(), ordinal}];
  std::shared_ptr<Runtime> runtime = known.lock();
  if (!runtime) known = runtime = std::make_shared<Runtime>(platform, ordinal, log);
  return runtime;
}

Runtime::Runtime(std::shared_ptr<Platform> platform, int ordinal, LogLevel log)
    : platform_(std::move(platform)),
      ordinal_(ordinal),
      device_(platform_->open(ordinal)),
      host_(as<detail::GpuHost>(device_->allocate_pinned(sizeof(detail::GpuHost)))),
      state_(as<detail::GpuState>(device_->allocate(sizeof(detail::GpuState)))),
      mover_(*device_, state_, log) {
  set(*device_, state_->host, host_);
  spare_lanes_.reserve(kMaxLanesPerGpu);
}

/// The job ring carries on where it was, since waiters may be polling it. The ring that kernels
/// post to starts again, which also mends one that an uncommitted batch had blocked.
bool Runtime::reset_if_finished(std::uint32_t index) {
  detail::LaneHost& lane = *lanes_[index];
  const Word posted = detail::peek(&host_->lanes[index].jobs_posted);
  // Runs finish in any order, so follow them through all the jobs that the ring can hold.
  const Word oldest = posted - std::min<Word>(posted, detail::kJobs);
  Word finished = oldest + std::min<Word>(oldest, 32);  // A run may have begun before `oldest`.
  for (Word job = oldest; job < posted && job <= finished; ++job) {
    finished = std::max(finished, detail::acquire(&lane.done[job % detail::kJobs]));
  }
  if (finished < posted) return false;
  std::ranges::fill(lane.descriptors, detail::DescriptorEntry{});
  lane.released = 0;
  set(*device_, state_->lanes[index].reserved, Word{0});
  set(*device_, state_->lanes[index].released, detail::Mirror{});
  return true;
}

std::uint32_t Runtime::take_lane() {
  const std::lock_guard lock(mutex_);
  for (const std::uint32_t index : spare_lanes_) {
    if (!reset_if_finished(index)) continue;
    std::erase(spare_lanes_, std::uint32_t{index});
    return index;
  }
  if (lanes_.size() == kMaxLanesPerGpu) {
    base::fail(
        "the NICs of one process can have at most {} lanes on a GPU; close a NIC, or set "
        "WARPVERBS_LANES lower",
        kMaxLanesPerGpu);
  }
  auto* lane = as<detail::LaneHost>(device_->allocate_pinned(sizeof(detail::LaneHost)));
  set(*device_, state_->lanes[lanes_.size()].host, lane);
  set(*device_, state_->lane_count, Word{lanes_.size() + 1});
  lanes_.push_back(lane);
  return static_cast<std::uint32_t>(lanes_.size() - 1);
}

void Runtime::give_back_lane(std::uint32_t index) {
  const std::lock_guard lock(mutex_);
  spare_lanes_.push_back(index);
}

nic::GpuLane Runtime::lane(std::uint32_t index) {
  const std::lock_guard lock(mutex_);
  return {lanes_[index], &host_->lanes[index].jobs_posted, &mover_};
}

void* Runtime::spare_word() {
  constexpr std::size_t kGpuPage = 2U << 20;
  const std::lock_guard lock(mutex_);
  if (spare_word_ == nullptr) spare_word_ = device_->allocate(kGpuPage);
  return spare_word_;
}

void Runtime::load_pages() {
  if (has_pages_.load()) return;
  const std::lock_guard lock(mutex_);
  if (!has_pages_.load()) device_->load_pages();
  has_pages_.store(true);
}

detail::NoteStore* Runtime::note_store() {
  const std::lock_guard lock(mutex_);
  if (note_store_ == nullptr) note_store_ = device_->allocate(sizeof(detail::NoteStore));
  return as<detail::NoteStore>(note_store_);
}

void* Runtime::carve(Arena& arena, std::size_t size, void* (Device::*allocate)(std::size_t)) {
  size = (size + 127) / 128 * 128;
  if (arena.left < size) {
    const std::size_t block = std::max(size, kArenaBlock);
    arena = {as<std::byte>((*device_.*allocate)(block)), block};
  }
  arena.left -= size;
  return std::exchange(arena.next, arena.next + size);
}

nic::KernelPort Runtime::take_port(std::uint32_t receive_depth) {
  const std::lock_guard lock(mutex_);
  std::deque<nic::KernelPort>& spare = spare_ports_[receive_depth];
  if (spare.size() <= kPortsLeftClosed) {
    return {as<detail::QueueHost>(
                carve(pinned_arena_, sizeof(detail::QueueHost), &Device::allocate_pinned)),
            as<detail::QueueState>(
                carve(gpu_arena_, detail::queue_state_size(receive_depth), &Device::allocate))};
  }
  const nic::KernelPort port = spare.front();
  set(*device_, *port.state, detail::QueueState{});
  *port.host = {};
  spare.pop_front();
  return port;
}

void Runtime::give_back_port(const nic::KernelPort& port, std::uint32_t receive_depth) {
  const std::lock_guard lock(mutex_);
  spare_ports_[receive_depth].push_back(port);
}

std::shared_ptr<void> Runtime::borrow(MemoryKind kind, std::size_t size, std::size_t left_alone) {
  std::unique_lock lock(mutex_);
  std::vector<void*>& spare = spare_blocks_[{kind, size}];
  const bool on_gpu = kind == MemoryKind::gpu;
  void* block = nullptr;
  if (spare.size() <= left_alone) {
    block = on_gpu ? carve(gpu_arena_, size, &Device::allocate)
                   : carve(pinned_arena_, size, &Device::allocate_pinned);
  } else {
    const auto chosen = spare.end() - 1 - static_cast<std::ptrdiff_t>(left_alone);
    block = *chosen;
    if (on_gpu) {
      device_->upload(block, std::vector<std::byte>(size).data(), size);
    } else {
      std::memset(block, 0, size);
    }
    spare.erase(chosen);
  }
  lock.unlock();
  return {block, [this, &spare](void* unused) {
            const std::lock_guard again(mutex_);
            spare.push_back(unused);
          }};
}

}  // namespace wv::gpu
