#pragma once

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

namespace wv::test {

/// A fork of this process that does nothing, like a worker in a pool. It ends with this object or
/// this process.
class IdleChild {
 public:
  IdleChild() {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail();
    process_ = ::fork();
    if (process_ < 0) fail();
    line_ = ends[process_ == 0 ? 1 : 0];
    ::close(ends[process_ == 0 ? 0 : 1]);
    if (process_ != 0) return;
    char none = 0;
    ::recv(line_, &none, 1, 0);
    ::_exit(0);
  }
  IdleChild(const IdleChild&) = delete;
  IdleChild& operator=(const IdleChild&) = delete;
  ~IdleChild() {
    ::shutdown(line_, SHUT_WR);
    ::waitpid(process_, nullptr, 0);
    ::close(line_);
  }

 private:
  [[noreturn]] static void fail() { throw std::system_error(errno, std::generic_category()); }

  pid_t process_ = 0;
  int line_ = -1;
};

}  // namespace wv::test
