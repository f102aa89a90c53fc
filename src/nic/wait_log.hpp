#pragma once

#include <atomic>
#include <mutex>

#include <string>
#include <vector>

#include "base/clock.hpp"
#include "warpverbs/detail/layout.hpp"
#include "warpverbs/queue_info.hpp"

namespace wv::nic {

/// What one queue's waits are and were for. CPU threads fill records of the same form as kernels.
class WaitLog {
 public:
  /// A CPU thread's wait, which is reported once it has lasted a millisecond.
  class Entry {
   public:
    Entry(WaitLog& log, WaitKind kind, std::uint64_t wanted, std::uint64_t address)
        : log_(log), kind_(kind), wanted_(wanted), address_(address) {}
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    /// With `pending` it goes on; with anything else it has failed.
    void note(Status status, std::uint64_t seen, Time start, Time now);

   private:
    WaitLog& log_;
    WaitKind kind_;
    std::uint64_t wanted_;
    std::uint64_t address_;
  };

  /// `kernels` may be null.
  std::vector<WaitReport> reports(const std::string& name, std::uint32_t number,
                                  const detail::QueueHost* kernels) const;

 private:
  mutable std::mutex mutex_;
  std::atomic<const Entry*> owner_{nullptr};  ///< Of `current_`.
  detail::WaitRecord current_{};
  Time current_start_{};
  detail::WaitRecord failed_{};
};

}  // namespace wv::nic
