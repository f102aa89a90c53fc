// What stands behind the public `Nic`, `Region` and `Queue`.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "gpu/binding.hpp"
#include "local/service.hpp"
#include "nic/path.hpp"
#include "nic/tally.hpp"

namespace wv::api {

class NicState : public std::enable_shared_from_this<NicState> {
 public:
  NicState(const Settings& settings, std::shared_ptr<gpu::Platform> platform,
           std::string why_not_verbs);

  const Settings& settings() const { return settings_; }
  nic::Path& path() const { return *path_; }
  gpu::Platform& platform() const { return *platform_; }
  /// Null if none of its queues can take the local path.
  local::Service* local() const { return local_.get(); }

  /// Binds the NIC to this GPU, or to the calling thread's. Throws `Error` if it has another.
  const gpu::Binding& bind(std::optional<int> ordinal);
  /// Null until then. It never blocks, even while another thread is inside the driver.
  const gpu::Binding* binding() const { return bound_.load(); }

  ProtectionDomain create_domain() { return {++last_domain_}; }
  /// Throws `Error` for a domain that this NIC did not make.
  void require_domain(ProtectionDomain domain) const;
  /// Throws `Error` unless kernels can use this memory. One that touched any other would fault,
  /// and take the process's CUDA work with it.
  void require_on_gpu(const char* what, const void* pointer, std::size_t size,
                      std::size_t alignment) const;

 private:
  const Settings settings_;
  const std::shared_ptr<gpu::Platform> platform_;
  std::mutex mutex_;
  std::unique_ptr<gpu::Binding> binding_;
  std::atomic<const gpu::Binding*> bound_{nullptr};
  std::atomic<std::uint32_t> last_domain_{0};
  // Last, so that their threads end first.
  const std::unique_ptr<nic::Path> path_;
  const std::unique_ptr<local::Service> local_;
};

struct RegionState {
  std::shared_ptr<NicState> nic;
  memory::Registration registration;
  Span span;
  nic::Exposure exposure{};
};

struct CounterState {
  CounterState(std::shared_ptr<NicState> owner, const CounterOptions& chosen);

  const std::shared_ptr<NicState> nic;
  const CounterOptions options;
  const std::shared_ptr<nic::Tally::Words> words;
  nic::Tally tally;
  std::mutex mutex;
  Region region;  ///< The peers' word, once they have been offered it.
};

/// Throws `Error` unless a GPU can use the counter, and it is of the `user` NIC if there is one.
CounterState& require_pinned(CounterState* counter, const NicState* user);

struct QueueState {
  std::shared_ptr<NicState> nic;
  QueueOptions options;
  std::mutex mutex;
  std::optional<gpu::Handle> handle;
  std::unique_ptr<nic::PathQueue> queue;  // It closes before its handle goes.
  std::optional<local::Member> member{};
};

}  // namespace wv::api
