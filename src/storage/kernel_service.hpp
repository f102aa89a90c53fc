// The threads that answer kernels. They make no CUDA call, so nothing that the application does
// while a kernel waits can block them.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/clock.hpp"
#include "storage/backing.hpp"
#include "warpverbs/detail/storage_layout.hpp"

namespace wv::storage {

/// Any thread may take any question. One always looks for them, and wakes another when it finds
/// work, so the number that are awake follows the load.
class KernelService {
 public:
  KernelService(detail::IoHost& host, std::uint32_t threads, const Settings& settings);
  KernelService(const KernelService&) = delete;
  KernelService& operator=(const KernelService&) = delete;
  ~KernelService();

  /// Returns the number by which kernels name the file. None is used twice.
  std::uint64_t add(std::shared_ptr<Backing> file);
  void remove(std::uint64_t number);

 private:
  struct Round;

  void stop();
  void work(std::uint32_t cursor);
  void collect(Round& round, std::uint32_t& cursor);
  void answer(Desk& desk, Round& round);
  bool rest(Duration quiet);

  detail::IoHost& host_;
  const Duration spin_;
  const Duration idle_poll_;
  const bool scarce_;
  std::array<std::atomic<std::uint64_t>, detail::kIoSlots> taken_{};  ///< Questions, by slot.

  std::mutex naming_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Backing>> files_;
  std::uint64_t last_number_ = 0;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::uint32_t looking_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace wv::storage
