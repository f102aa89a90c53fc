// A second process that runs the same test as this one.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <span>

#include "base/file_descriptor.hpp"

namespace wv::test {

/// Whether this process was started by a `Peer`.
bool is_second_process();

/// The first process starts this program again, for the running test alone; in the second, the same
/// constructor finds the first. Calls throw `std::runtime_error` if the other has gone or is
/// silent.
class Peer {
 public:
  Peer();
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  /// Waits for the second process, and fails the test if it failed there.
  ~Peer();

  template <class T>
  T trade(T mine) {
    trade_bytes(std::as_writable_bytes(std::span(&mine, 1)));
    return mine;
  }

  /// Returns once the other process has called it too.
  void meet() { trade('m'); }

  /// Ends the second process as a crash would.
  void kill();

 private:
  void trade_bytes(std::span<std::byte> bytes);

  base::FileDescriptor socket_;
  pid_t child_ = 0;
};

}  // namespace wv::test
