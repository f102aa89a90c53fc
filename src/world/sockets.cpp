#include "world/sockets.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <memory>

#include "base/fail.hpp"
#include "base/interruptible.hpp"
#include "base/text.hpp"
#include "link/interfaces.hpp"

namespace wv::world {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

sockaddr* generic(sockaddr_storage& address) { return reinterpret_cast<sockaddr*>(&address); }

void set_option(int socket, int level, int name, int value) {
  ::setsockopt(socket, level, name, &value, sizeof(value));
}

/// A host that loses power or its link closes nothing, so the kernel is asked to notice silence.
void tune_connection(int socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 10);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, 30'000);
}

base::FileDescriptor open_socket(const base::IpAddress& ip, int type) {
  base::FileDescriptor socket(::socket(ip.is_v4() ? AF_INET : AF_INET6, type | kFlags, 0));
  // An earlier job's closed connections must not keep its port from the next.
  if (socket && type == SOCK_STREAM) set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  return socket;
}

int connect_socket(int socket, const base::SocketAddress& address) {
  sockaddr_storage native{};
  const socklen_t length = address.to_native(native);
  return ::connect(socket, generic(native), length);
}

base::IpAddress numeric(std::string_view text) {
  return base::IpAddress::parse(text).value_or(base::IpAddress());
}

}  // namespace

Opened listen_on(const base::SocketAddress& address) {
  base::SocketAddress wanted = address;
  base::FileDescriptor socket = open_socket(wanted.ip, SOCK_STREAM);
  if (!socket && errno == EAFNOSUPPORT && wanted.ip == base::IpAddress()) {
    wanted.ip = numeric("0.0.0.0");
    socket = open_socket(wanted.ip, SOCK_STREAM);
  }
  if (!socket) return {.error = errno};
  if (!wanted.ip.is_v4()) set_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  sockaddr_storage native{};
  const socklen_t length = wanted.to_native(native);
  if (::bind(socket.get(), generic(native), length) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    return {.error = errno};
  }
  return {.socket = std::move(socket)};
}

Opened accept_from(int listener) {
  base::FileDescriptor socket(::accept4(listener, nullptr, nullptr, kFlags));
  if (!socket) return {.error = errno};
  tune_connection(socket.get());
  return {.socket = std::move(socket)};
}

Opened start_connecting(const base::SocketAddress& address) {
  base::FileDescriptor socket = open_socket(address.ip, SOCK_STREAM);
  if (!socket) return {.error = errno};
  tune_connection(socket.get());
  if (connect_socket(socket.get(), address) != 0 && errno != EINPROGRESS) return {.error = errno};
  return {.socket = std::move(socket)};
}

int connect_error(int socket) {
  int error = 0;
  socklen_t length = sizeof(error);
  if (::getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &length) != 0) return errno;
  // TCP connects a socket to itself when it happens to be given the idle port that it calls.
  if (error == 0 && peer_address(socket) == local_address(socket)) return ECONNREFUSED;
  return error;
}

std::pair<base::FileDescriptor, base::FileDescriptor> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | kFlags, 0, ends.data()) != 0) {
    base::fail("cannot make a socket pair: {}. Raise `ulimit -n`.", base::error_text());
  }
  return {base::FileDescriptor(ends[0]), base::FileDescriptor(ends[1])};
}

base::SocketAddress local_address(int socket) {
  sockaddr_storage native{};
  socklen_t length = sizeof(native);
  if (::getsockname(socket, generic(native), &length) != 0) {
    base::fail("cannot read a socket's own address: {}.", base::error_text());
  }
  return base::SocketAddress::from_native(*generic(native));
}

std::optional<base::SocketAddress> peer_address(int socket) {
  sockaddr_storage native{};
  socklen_t length = sizeof(native);
  if (::getpeername(socket, generic(native), &length) != 0) return std::nullopt;
  return base::SocketAddress::from_native(*generic(native));
}

std::vector<base::IpAddress> resolve(const std::string& host) {
  if (const auto ip = base::IpAddress::parse(host)) return {*ip};
  if (base::to_lower(host) == "localhost") return {numeric("127.0.0.1")};

  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (::getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, &::freeaddrinfo);
  std::vector<base::IpAddress> ips;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
      if (entry->ai_family != family) continue;
      ips.push_back(base::SocketAddress::from_native(*entry->ai_addr).ip);
    }
  }
  return ips;
}

std::optional<base::IpAddress> source_address_for(const base::IpAddress& peer) {
  const base::FileDescriptor socket = open_socket(peer, SOCK_DGRAM);
  if (!socket || connect_socket(socket.get(), {peer, 4791}) != 0) return std::nullopt;
  return local_address(socket.get()).ip;
}

bool is_this_host(const base::IpAddress& ip) {
  if (ip.is_loopback() || ip == base::IpAddress() || ip == numeric("0.0.0.0")) return true;
  return std::ranges::any_of(link::list_interfaces(),
                             [&](const link::Interface& interface) { return interface.ip == ip; });
}

void poll_until(std::span<pollfd> descriptors, Time deadline) {
  base::throw_if_interrupted();
  const Duration left =
      std::clamp<Duration>(base::next_wake(deadline) - now(), Duration(0), std::chrono::hours(1));
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(left).count();
  if (::poll(descriptors.data(), descriptors.size(), static_cast<int>(milliseconds)) < 0 &&
      errno != EINTR) {
    base::fail("cannot wait for the other ranks: {}. Raise `ulimit -n`.", base::error_text());
  }
}

void make_room_for_descriptors(std::size_t count) {
  std::error_code without_proc;
  const std::filesystem::directory_iterator open_files("/proc/self/fd", without_proc);
  const rlim_t needed = count + static_cast<rlim_t>(std::distance(open_files, {}));
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= needed) return;
  // The application keeps as much room as it had, if the hard limit allows.
  limit.rlim_cur = std::min(limit.rlim_max, std::max(needed, limit.rlim_cur + count));
  if (limit.rlim_cur < needed || ::setrlimit(RLIMIT_NOFILE, &limit) != 0) {
    base::fail(
        "rank 0 keeps a connection to every rank and needs {} open files, but may have only {}. "
        "Raise the hard limit (`ulimit -Hn`, or `--ulimit nofile` for a container).",
        needed, limit.rlim_max);
  }
}

Alarm::Alarm() : event_(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!event_) base::fail("cannot make an eventfd: {}. Raise `ulimit -n`.", base::error_text());
}

void Alarm::ring() const { ::eventfd_write(event_.get(), 1); }

void Alarm::silence() const {
  eventfd_t rings = 0;
  ::eventfd_read(event_.get(), &rings);
}

}  // namespace wv::world
