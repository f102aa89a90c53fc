// A target's files, and the threads that wait for them so that lanes never do.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "storage/controller.hpp"
#include "storage/local_file.hpp"

namespace wv::storage {

class Exports {
 public:
  /// Opens the files, and adds them to the subsystem. Throws an `Error` that names a bad one.
  Exports(const std::vector<std::string>& paths, Subsystem& subsystem);
  Exports(const Exports&) = delete;
  Exports& operator=(const Exports&) = delete;
  ~Exports() { stop(); }

  /// Runs the task on one of the threads, unless they are stopped first.
  void post(std::function<void(Desk&)> task);

  /// A read, write or flush that `CommandQueue` has checked.
  nvme::Status perform(Desk& desk, const Action& action, std::byte* data);
  IoResult flush_all();

 private:
  void work();
  void stop();
  nvme::Status write(Desk& desk, const Action& action, std::byte* data);

  const Subsystem& subsystem_;
  std::vector<std::unique_ptr<LocalFile>> files_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void(Desk&)>> tasks_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace wv::storage
