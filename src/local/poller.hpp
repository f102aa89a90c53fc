#pragma once

#include <poll.h>
#include <sys/eventfd.h>

#include <vector>

#include "base/fail.hpp"
#include "base/file_descriptor.hpp"
#include "local/messages.hpp"

namespace wv::local {

/// One thread's sleep on sockets, which any other can end.
class Poller {
 public:
  Poller() : alarm_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!alarm_) base::fail("cannot make an eventfd ({}); check `ulimit -n`", base::error_text());
  }

  void wake() const { ::eventfd_write(alarm_.get(), 1); }

  /// Fills in `revents`. With `ticks` it returns within `kStatusPeriod`.
  void sleep(std::vector<pollfd>& sockets, bool ticks) const {
    constexpr int kPeriod = kStatusPeriod / std::chrono::milliseconds(1);
    sockets.push_back({alarm_.get(), POLLIN, 0});
    ::poll(sockets.data(), sockets.size(), ticks ? kPeriod : -1);
    eventfd_t count = 0;
    if (sockets.back().revents != 0) ::eventfd_read(alarm_.get(), &count);
    sockets.pop_back();
  }

 private:
  base::FileDescriptor alarm_;
};

}  // namespace wv::local
