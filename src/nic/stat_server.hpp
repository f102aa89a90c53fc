#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace wv::nic {

/// A socket's name is this, the process's ID in its own PID namespace, a slash and more. Names of
/// one process sort by age. The number changes if old readers could not understand a sample.
inline constexpr std::string_view kStatPrefix = "warpverbs/stat/1/";

/// A socket with a thread that sleeps until a process of the same user connects, sends it one
/// answer and hangs up. It reads nothing, and waits for no reader.
class StatServer {
 public:
  /// With more unfinished answers than this, the oldest is dropped.
  static constexpr std::size_t kMostReaders = 8;

  /// `answer` runs on that thread. Throws `Error` if the system has no socket or thread to give.
  explicit StatServer(std::function<std::string()> answer);
  StatServer(const StatServer&) = delete;
  StatServer& operator=(const StatServer&) = delete;
  ~StatServer();

  const std::string& name() const { return name_; }

 private:
  class Thread;
  const pid_t process_;
  const std::string name_;
  std::unique_ptr<Thread> thread_;
};

}  // namespace wv::nic
