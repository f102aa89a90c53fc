#include "gpu/mover_thread.hpp"

#include <string>

#include "base/log.hpp"
#include "base/thread.hpp"
#include "warpverbs/error.hpp"

namespace wv::gpu {
namespace {

/// `cudaDeviceSynchronize` and `cudaFree` wait for the mover, so it ends this soon even under load.
constexpr Duration kLife = std::chrono::milliseconds(5);
/// It outstays a gap of this length, since the next launch would cost about as much.
constexpr Duration kLinger = std::chrono::microseconds(200);

}  // namespace

MoverThread::MoverThread(Device& device, detail::GpuState* state, LogLevel log)
    : thread_(base::start_thread("wv-mover",
                                 [this, &device, state, log] { run(device, state, log); })) {}

MoverThread::~MoverThread() {
  state_.store(State::ended);
  state_.notify_one();
  thread_.join();
}

void MoverThread::request() noexcept {
  State expected = State::idle;
  if (state_.load(std::memory_order_relaxed) == expected &&
      state_.compare_exchange_strong(expected, State::wanted)) {
    state_.notify_one();
  }
}

void MoverThread::run(Device& device, detail::GpuState* state, LogLevel log) {
  try {
    for (state_.wait(State::idle); state_.load() == State::wanted; state_.wait(State::idle)) {
      ++launches_;
      device.run_mover(state, kLife, kLinger);
      // A lane whose jobs are still there asks again.
      State expected = State::wanted;
      state_.compare_exchange_strong(expected, State::idle);
    }
  } catch (const Error& error) {
    state_.store(State::ended);
    base::log(log, LogLevel::error,
              std::string(error.what()) + "; transfers to and from this GPU will fail");
  }
}

}  // namespace wv::gpu
