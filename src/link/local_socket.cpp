#include "link/local_socket.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "base/fail.hpp"
#include "base/local_socket.hpp"

namespace wv::link {
namespace {

using PassedNumbers = std::array<int, std::tuple_size_v<PassedDescriptors>>;

struct alignas(cmsghdr) PassedControl {
  std::array<std::byte, CMSG_SPACE(sizeof(PassedNumbers))> bytes{};
};

/// The number is that of the ring's layout and the greeting, so other versions never meet.
std::string local_name(const base::SocketAddress& nic) {
  return "warpverbs/local/1/" + nic.to_string();
}

}  // namespace

base::FileDescriptor listen_locally(const base::SocketAddress& nic) {
  base::FileDescriptor socket = base::listen_locally(local_name(nic), SOCK_SEQPACKET);
  if (!socket) {
    base::fail(
        "cannot listen on the Unix socket for {} ({}); check `ulimit -n`, or try other "
        "WARPVERBS_PORTS",
        nic.to_string(), base::error_text());
  }
  return socket;
}

base::FileDescriptor dial_locally(const base::SocketAddress& nic) {
  base::FileDescriptor socket = base::connect_locally(local_name(nic), SOCK_SEQPACKET);
  if (!socket && errno != ECONNREFUSED && errno != ENOENT) {
    base::fail("cannot reach the peer's Unix socket ({}); check `ulimit -n`", base::error_text());
  }
  if (socket && !base::peer_of_same_user(socket)) {
    base::require_distinct_user();
    base::fail("the peer runs as another user");
  }
  return socket;
}

bool is_on_this_host(const base::IpAddress& ip, std::uint32_t scope) {
  sockaddr_storage native{};
  const socklen_t size = base::SocketAddress{ip, 0}.to_native(native, scope);
  const base::FileDescriptor socket(::socket(native.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&native), size) == 0;
}

bool readable_by(int socket, Time deadline) {
  for (;;) {
    const Duration left = std::max(deadline - std::chrono::steady_clock::now(), Duration());
    const timespec limit{left.count() / 1'000'000'000, left.count() % 1'000'000'000};
    pollfd event{socket, POLLIN, 0};
    const int ready = ::ppoll(&event, 1, &limit, nullptr);
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

bool send_message(int socket, std::span<const std::byte> message,
                  std::span<const int> descriptors) {
  if (descriptors.size_bytes() > sizeof(PassedNumbers)) return false;
  iovec piece{const_cast<std::byte*>(message.data()), message.size()};
  PassedControl control;
  msghdr whole{};
  whole.msg_iov = &piece;
  whole.msg_iovlen = 1;
  if (!descriptors.empty()) {
    cmsghdr header{};
    header.cmsg_len = CMSG_LEN(descriptors.size_bytes());
    header.cmsg_level = SOL_SOCKET;
    header.cmsg_type = SCM_RIGHTS;
    std::memcpy(control.bytes.data(), &header, sizeof header);
    std::memcpy(&control.bytes[CMSG_LEN(0)], descriptors.data(), descriptors.size_bytes());
    whole.msg_control = control.bytes.data();
    whole.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
  }
  return ::sendmsg(socket, &whole, MSG_NOSIGNAL) == std::ssize(message);
}

bool receive_message(int socket, std::span<std::byte> message, PassedDescriptors& descriptors) {
  iovec piece{message.data(), message.size()};
  PassedControl control;
  msghdr whole{};
  whole.msg_iov = &piece;
  whole.msg_iovlen = 1;
  whole.msg_control = control.bytes.data();
  whole.msg_controllen = control.bytes.size();
  const ssize_t size = ::recvmsg(socket, &whole, MSG_CMSG_CLOEXEC);
  if (size < 0) return false;
  const cmsghdr* header = CMSG_FIRSTHDR(&whole);
  if (header != nullptr && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
    PassedNumbers numbers{-1, -1};
    std::memcpy(numbers.data(), CMSG_DATA(header),
                std::min(header->cmsg_len - CMSG_LEN(0), sizeof numbers));
    descriptors = {base::FileDescriptor(numbers[0]), base::FileDescriptor(numbers[1])};
  }
  return size == std::ssize(message) && (whole.msg_flags & MSG_TRUNC) == 0;
}

}  // namespace wv::link
