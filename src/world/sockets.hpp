// The system calls behind the bootstrap. Every socket is non-blocking and closed on exec.
#pragma once

#include <poll.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "base/file_descriptor.hpp"
#include "base/ip_address.hpp"

namespace wv::world {

inline Time now() { return std::chrono::steady_clock::now(); }

/// A socket, or the `errno` that says why there is none.
struct Opened {
  base::FileDescriptor socket{};
  int error = 0;
};

/// On the all-zero address it listens on every IPv4 and IPv6 address.
Opened listen_on(const base::SocketAddress& address);
Opened accept_from(int listener);

/// The socket becomes writable when the attempt ends, and `connect_error` then says how.
Opened start_connecting(const base::SocketAddress& address);
int connect_error(int socket);

std::pair<base::FileDescriptor, base::FileDescriptor> socket_pair();

base::SocketAddress local_address(int socket);
std::optional<base::SocketAddress> peer_address(int socket);

/// IPv4 first; empty if the name is unknown. A number or "localhost" needs no name server.
std::vector<base::IpAddress> resolve(const std::string& host);

/// The address that this host would send from to reach `peer`. It sends nothing.
std::optional<base::IpAddress> source_address_for(const base::IpAddress& peer);

bool is_this_host(const base::IpAddress& ip);

/// It may return early with nothing ready, and throws `Error` if the thread is interrupted.
void poll_until(std::span<pollfd> descriptors, Time deadline);

/// Raises the soft limit on open files if `count` more would not fit, or throws `Error`.
void make_room_for_descriptors(std::size_t count);

/// Wakes a thread from `poll_until`.
class Alarm {
 public:
  Alarm();
  void ring() const;
  void silence() const;
  pollfd interest() const { return {.fd = event_.get(), .events = POLLIN, .revents = 0}; }

 private:
  base::FileDescriptor event_;
};

}  // namespace wv::world
