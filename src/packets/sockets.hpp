// What the sources that are sockets have in common.
#pragma once

#include <linux/filter.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "packets/source.hpp"

namespace wv::packets {

template <class T>
bool set_option(int socket, int level, int name, const T& value) {
  return ::setsockopt(socket, level, name, &value, sizeof value) == 0;
}

template <class T>
bool get_option(int socket, int level, int name, T& value) {
  socklen_t size = sizeof value;
  return ::getsockopt(socket, level, name, &value, &size) == 0;
}

/// Returns the size that was granted, which is less without privileges.
inline std::uint64_t ask_for_receive_buffer(int socket, std::uint64_t bytes) {
  int size = static_cast<int>(bytes / 2);  // Linux doubles it.
  if (!set_option(socket, SOL_SOCKET, SO_RCVBUFFORCE, size)) {
    set_option(socket, SOL_SOCKET, SO_RCVBUF, size);
  }
  get_option(socket, SOL_SOCKET, SO_RCVBUF, size);
  return static_cast<std::uint64_t>(size);
}

/// What the socket holds can still be read.
inline void refuse_new_packets(int socket) {
  sock_filter reject{BPF_RET | BPF_K, 0, 0, 0};
  set_option(socket, SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{1, &reject});
}

inline Sent send_messages(int socket, std::span<mmsghdr> messages) {
  const int taken = ::sendmmsg(socket, messages.data(), messages.size(), MSG_DONTWAIT);
  if (taken >= 0) return {static_cast<std::size_t>(taken), 0};
  return {0, errno == EAGAIN || errno == EINTR ? 0U : 1U};
}

struct Unmap {
  std::size_t size;
  pid_t only_in;  ///< Zero if the child of a fork has it too.
  void operator()(std::byte* memory) const {
    if (only_in == 0 || only_in == ::getpid()) ::munmap(memory, size);
  }
};
using Mapping = std::unique_ptr<std::byte, Unmap>;

/// Of a descriptor, or of new zeroed memory.
inline Mapping map_memory(std::size_t size, int descriptor = -1, off_t offset = 0) {
  const int flags = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED | MAP_POPULATE;
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, descriptor, offset);
  if (memory == MAP_FAILED) {
    base::fail("cannot map {} for packets: {}; use smaller buffers", base::format_size(size),
               base::error_text());
  }
  // A mapping in the child of a fork would keep the socket open.
  ::madvise(memory, size, descriptor < 0 ? MADV_HUGEPAGE : MADV_DONTFORK);
  return {static_cast<std::byte*>(memory), Unmap{size, descriptor < 0 ? 0 : ::getpid()}};
}

}  // namespace wv::packets
