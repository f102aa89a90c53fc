// A CUDA stream made of a thread.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "warpverbs/queue.hpp"

namespace wv::test {

class EmulatedStream {
 public:
  using Work = std::function<void()>;

  CudaStream handle() { return reinterpret_cast<CudaStream>(this); }
  static EmulatedStream& of(CudaStream handle) {
    return *reinterpret_cast<EmulatedStream*>(handle);
  }

  void enqueue(Work work) {
    if (graph_ != nullptr) return graph_->push_back(std::move(work));
    const std::scoped_lock lock(mutex_);
    work_.push_back(std::move(work));
    changed_.notify_all();
  }

  void finish() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return work_.empty(); });
  }

  bool is_capturing() const { return graph_ != nullptr; }

  Work capture(const Work& record) {
    std::vector<Work> graph;
    graph_ = &graph;
    record();
    graph_ = nullptr;
    return [this, graph] {
      for (const Work& work : graph) enqueue(work);
    };
  }

 private:
  void run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return !work_.empty(); })) {
      const Work& work = work_.front();
      lock.unlock();
      work();
      lock.lock();
      work_.pop_front();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Work> work_;
  std::vector<Work>* graph_ = nullptr;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace wv::test
