#include "link/courier.hpp"

#include <algorithm>
#include <chrono>

#include "base/system.hpp"
#include "base/thread.hpp"

namespace wv::link {
namespace {

using Clock = std::chrono::steady_clock;

/// Longer than a stream pauses for an acknowledgement.
constexpr auto kLinger = std::chrono::microseconds(200);
constexpr int kSpinsBeforeYield = 4096;

}  // namespace

Courier::Courier(Transmitter& transmitter, std::span<Batch> batches, std::uint32_t most_busy)
    : transmitter_(transmitter),
      batches_(batches),
      most_busy_(most_busy),
      most_ranks_(std::max(base::usable_cores() / most_busy, 1U)) {
  thread_ = base::start_thread("wv-courier", [this] { run(); });
}

Courier::~Courier() {
  await(handed_.load());
  state_.store(State::dismissed);
  state_.notify_one();
  thread_.join();
}

std::uint32_t Courier::limit() const {
  return most_busy_ * std::min(base::ranks_in_process.load(std::memory_order_relaxed), most_ranks_);
}

void Courier::wake() {
  if (state_.load() != State::asleep || !change(State::asleep, State::called)) return;
  busy_threads.fetch_add(1, std::memory_order_relaxed);
  state_.notify_one();
}

void Courier::call() {
  if (busy_threads.load(std::memory_order_relaxed) < limit()) wake();
}

void Courier::hand_over(std::uint64_t end) {
  handed_.store(end);
  wake();  // Either this sees it asleep, or it sees the batch on its way there.
}

void Courier::await(std::uint64_t end) const {
  for (int spins = 0; sent() < end;) {
    if (spins == kSpinsBeforeYield) {
      std::this_thread::yield();
    } else {
      ++spins;
    }
  }
}

/// Until it has been idle for a while, or the cores have run short.
void Courier::work() {
  std::uint64_t next = sent_.load(std::memory_order_relaxed);
  for (Clock::time_point busy = Clock::now(); Clock::now() - busy < kLinger;) {
    if (busy_threads.load(std::memory_order_relaxed) > limit() && is_ready()) {
      change(State::ready, State::called);
    }
    if (handed_.load(std::memory_order_acquire) == next) {
      if (!is_ready()) return;
      continue;
    }
    transmitter_.send(batches_[next % batches_.size()]);
    sent_.store(++next, std::memory_order_release);
    busy = Clock::now();
  }
}

void Courier::run() {
  for (;;) {
    state_.wait(State::asleep);
    if (!change(State::called, State::ready)) return;
    work();
    busy_threads.fetch_sub(1, std::memory_order_relaxed);
    if (!change(State::ready, State::asleep) && !change(State::called, State::asleep)) return;
    if (handed_.load() != sent_.load(std::memory_order_relaxed)) wake();
  }
}

}  // namespace wv::link
