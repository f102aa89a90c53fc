// Unix sockets by which the NICs of one user find each other. Their names are abstract, so they
// belong to one network namespace and leave no file. None of them blocks.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/clock.hpp"
#include "base/file_descriptor.hpp"
#include "base/ip_address.hpp"

namespace wv::link {

using PassedDescriptors = std::array<base::FileDescriptor, 2>;

/// Listens under the name of the NIC at that address. Throws `Error`.
base::FileDescriptor listen_locally(const base::SocketAddress& nic);

/// Nothing if no NIC listens under that name. Throws `Error` if one of another user does.
base::FileDescriptor dial_locally(const base::SocketAddress& nic);

/// Whether the address is one of this network namespace. `scope` is an interface's index.
bool is_on_this_host(const base::IpAddress& ip, std::uint32_t scope);

/// Whether a message or the peer's hang-up has come by then.
bool readable_by(int socket, Time deadline);

/// Sends copies of up to two descriptors along. Returns whether the message left.
bool send_message(int socket, std::span<const std::byte> message, std::span<const int> descriptors);

/// Returns whether a message of just that size had come.
bool receive_message(int socket, std::span<std::byte> message, PassedDescriptors& descriptors);

}  // namespace wv::link
