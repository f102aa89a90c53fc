// Sockets between one user's processes. Their names are abstract: they belong to a network
// namespace, and go when the socket does. Since they have no permissions, both ends check the
// other.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_descriptor.hpp"

namespace wv::base {

// Neither these calls nor their sockets block. On failure there is none, and `errno` says why.
FileDescriptor listen_locally(std::string_view name, int type = SOCK_STREAM);
FileDescriptor connect_locally(std::string_view name, int type = SOCK_STREAM);

/// The process at the other end, if it has our effective user. Zero if it is outside our PID
/// namespace.
std::optional<pid_t> peer_of_same_user(const FileDescriptor& socket);

/// Throws, with the remedy, if `peer_of_same_user` must refuse even our own user.
void require_distinct_user();

/// The names that begin with `prefix` and are listened on, in the network namespace of a process
/// (a number, or "self"). They are sorted.
std::vector<std::string> local_listeners(std::string_view process, std::string_view prefix);

}  // namespace wv::base
