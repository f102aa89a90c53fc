#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "gpu/platform.hpp"
#include "nic/path.hpp"

namespace wv::gpu {

/// Launches the mover when a lane asks. A launch can block behind the application's CUDA calls,
/// which is why it has a thread that nothing else depends on.
class MoverThread final : public nic::Mover {
 public:
  MoverThread(Device& device, detail::GpuState* state, LogLevel log);
  MoverThread(const MoverThread&) = delete;
  MoverThread& operator=(const MoverThread&) = delete;
  ~MoverThread();

  void request() noexcept override;
  bool broken() const noexcept override { return state_.load() == State::ended; }
  std::uint64_t launches() const { return launches_.load(); }

 private:
  enum class State : std::uint32_t { idle, wanted, ended };
  void run(Device& device, detail::GpuState* state, LogLevel log);

  std::atomic<State> state_{State::idle};
  std::atomic<std::uint64_t> launches_{0};
  std::thread thread_;
};

}  // namespace wv::gpu
