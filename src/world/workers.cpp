#include "world/workers.hpp"

#include <utility>

namespace wv::world {

Workers::~Workers() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::submit(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (tasks_.size() >= idle_ && threads_.size() < most_) threads_.emplace_back([this] { work(); });
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

void Workers::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    changed_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    --idle_;
    if (stopping_) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    task = nullptr;  // What it holds is released outside the lock too.
    lock.lock();
  }
}

}  // namespace wv::world
