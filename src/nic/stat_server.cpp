#include "nic/stat_server.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <tuple>
#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "base/local_socket.hpp"
#include "base/system.hpp"
#include "base/thread.hpp"

namespace wv::nic {
namespace {

/// The random part keeps other users from taking the name first.
std::string new_stat_name(pid_t process) {
  const std::chrono::nanoseconds age = std::chrono::steady_clock::now().time_since_epoch();
  return fmt::format("{}{}/{:016x}-{:08x}", kStatPrefix, process, age.count(),
                     base::unpredictable_u32());
}

base::FileDescriptor opened(base::FileDescriptor descriptor) {
  if (!descriptor) base::fail("cannot open a local socket: {}", base::error_text());
  return descriptor;
}

}  // namespace

class StatServer::Thread {
 public:
  Thread(const std::string& name, std::function<std::string()> answer)
      : answer_(std::move(answer)),
        listener_(opened(base::listen_locally(name))),
        stop_(opened(base::FileDescriptor(::eventfd(0, EFD_CLOEXEC)))),
        thread_(base::start_thread("wv-stat", [this] { run(); })) {}
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread() {
    ::eventfd_write(stop_.get(), 1);
    thread_.join();
  }

 private:
  static constexpr int kPauseMs = 100;

  struct Reader {
    base::FileDescriptor socket;
    std::string answer;
    std::size_t sent = 0;
  };

  void run() {
    // A connection that cannot be accepted stays ready, and must not make the thread spin.
    for (bool pause = false;;) {
      std::array<pollfd, 2 + kMostReaders> events{
          {{stop_.get(), POLLIN, 0}, {pause ? -1 : listener_.get(), POLLIN, 0}}};
      nfds_t count = 2;
      for (const Reader& reader : readers_) events.at(count++) = {reader.socket.get(), POLLOUT, 0};
      if (::poll(events.data(), count, pause ? kPauseMs : -1) < 0 && errno != EINTR) return;
      if (events[0].revents != 0) return;
      pause = events[1].revents != 0 && !accept_reader();
      for (auto reader = readers_.begin(); reader != readers_.end();) {
        reader = send_more(*reader) ? reader + 1 : readers_.erase(reader);
      }
    }
  }

  bool accept_reader() noexcept {
    base::FileDescriptor socket(
        ::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) return false;
    try {
      // Those who gave up while this process was stopped are still in line.
      pollfd hung_up{socket.get(), 0, 0};
      if (!base::peer_of_same_user(socket) || ::poll(&hung_up, 1, 0) > 0) return true;
      if (readers_.size() == kMostReaders) readers_.erase(readers_.begin());
      readers_.push_back({std::move(socket), answer_()});
      return true;
    } catch (const std::exception&) {
      return false;  // Out of memory, which is no reason to end the application.
    }
  }

  /// Returns whether there is more to send.
  static bool send_more(Reader& reader) {
    const ssize_t sent = ::send(reader.socket.get(), &reader.answer[reader.sent],
                                reader.answer.size() - reader.sent, MSG_NOSIGNAL);
    if (sent < 0) return errno == EAGAIN;
    reader.sent += static_cast<std::size_t>(sent);
    if (reader.sent < reader.answer.size()) return true;
    ::shutdown(reader.socket.get(), SHUT_WR);  // A child that has yet to exec may hold it open.
    return false;
  }

  const std::function<std::string()> answer_;
  const base::FileDescriptor listener_;
  const base::FileDescriptor stop_;
  std::vector<Reader> readers_;
  std::thread thread_;
};

StatServer::StatServer(std::function<std::string()> answer)
    : process_(::getpid()),
      name_(new_stat_name(process_)),
      thread_(std::make_unique<Thread>(name_, std::move(answer))) {}

StatServer::~StatServer() {
  // The child of a fork has no such thread, and must not stop its parent's.
  if (::getpid() != process_) std::ignore = thread_.release();
}

}  // namespace wv::nic
