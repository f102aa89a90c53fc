#include "base/local_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <fstream>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace wv::base {
namespace {

template <class Use>
FileDescriptor open_local_socket(std::string_view name, int type, Use use) {
  sockaddr_un address{AF_UNIX, {}};
  const auto size =
      static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                             name.copy(&address.sun_path[1], sizeof address.sun_path - 1));
  FileDescriptor socket(::socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (socket && !use(socket.get(), reinterpret_cast<const sockaddr*>(&address), size)) {
    const int error = errno;
    socket = {};
    errno = error;
  }
  return socket;
}

/// In a user namespace, every user that it does not map appears under one ID.
bool stands_for_unmapped_users(uid_t user) {
  uid_t overflow = 0;
  if (!(std::ifstream("/proc/sys/kernel/overflowuid") >> overflow)) overflow = 65534;
  if (user != overflow) return false;
  std::ifstream map("/proc/self/uid_map");
  std::uint64_t inside = 0;
  std::uint64_t outside = 0;
  std::uint64_t count = 0;
  return map.is_open() && !(map >> inside >> outside >> count && count == UINT32_MAX);
}

}  // namespace

FileDescriptor listen_locally(std::string_view name, int type) {
  return open_local_socket(name, type, [](int socket, const sockaddr* address, socklen_t size) {
    return ::bind(socket, address, size) == 0 && ::listen(socket, SOMAXCONN) == 0;
  });
}

FileDescriptor connect_locally(std::string_view name, int type) {
  return open_local_socket(name, type, [](int socket, const sockaddr* address, socklen_t size) {
    return ::connect(socket, address, size) == 0;
  });
}

std::optional<pid_t> peer_of_same_user(const FileDescriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
      peer.uid != ::geteuid() || stands_for_unmapped_users(peer.uid)) {
    return std::nullopt;
  }
  return peer.pid;
}

void require_distinct_user() {
  if (!stands_for_unmapped_users(::geteuid())) return;
  fail("in this user namespace, user {} also stands for every unmapped user; run under another ID",
       ::geteuid());
}

std::vector<std::string> local_listeners(std::string_view process, std::string_view prefix) {
  constexpr std::string_view kListening = "00010000";
  const std::string shown = "@" + std::string(prefix);
  std::vector<std::string> names;
  std::ifstream table("/proc/" + std::string(process) + "/net/unix");
  for (std::string line; std::getline(table, line);) {
    // Num RefCount Protocol Flags Type St Inode Path
    const std::vector<std::string_view> columns = split(line, ' ');
    if (columns.size() == 8 && columns[3] == kListening && columns[7].starts_with(shown)) {
      names.emplace_back(columns[7].substr(1));
    }
  }
  // A line can come twice while the table changes.
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

}  // namespace wv::base
