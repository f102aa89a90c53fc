#include "link/receiver.hpp"

#include <netinet/udp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <optional>

namespace wv::link {
namespace {

// Zero for a datagram that came alone. UDP_GRO is the only ancillary data that is asked for.
std::size_t segment_size_of(const msghdr& message) {
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_level != SOL_UDP || header->cmsg_type != UDP_GRO) return 0;
  int size = 0;
  std::memcpy(&size, CMSG_DATA(header), sizeof size);
  return static_cast<std::size_t>(size);
}

}  // namespace

Receiver::Received Receiver::receive(int socket, const base::SocketAddress& local,
                                     std::span<std::byte> buffer) {
  sockaddr_storage from;
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
  iovec piece{buffer.data(), std::min(buffer.size(), kReceiveSize)};
  msghdr message{};
  message.msg_name = &from;
  message.msg_namelen = sizeof from;
  message.msg_iov = &piece;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  const ssize_t result = recvmsg(socket, &message, 0);
  if (result < 0) return {};

  ++counters_.receive_calls;
  const auto source = base::SocketAddress::from_native(reinterpret_cast<const sockaddr&>(from));
  if (source != source_ || local != destination_) {
    source_ = source;
    destination_ = local;
    icrc_ = wire::Icrc(source, local);
  }
  const auto size = static_cast<std::size_t>(result);
  const std::size_t segment_size = segment_size_of(message);
  return {size, cut(buffer.first(size), segment_size == 0 ? size : segment_size)};
}

std::span<const Arrival> Receiver::cut(std::span<const std::byte> batch, std::size_t segment_size) {
  std::size_t count = 0;
  std::uint16_t ip_id = 0;
  do {  // An empty datagram is a malformed packet too.
    const auto bytes = batch.first(std::min(segment_size, batch.size()));
    batch = batch.subspan(bytes.size());
    ++counters_.packets_received;
    if (count < arrivals_.size() && wire::parse_into(bytes, arrivals_[count].packet)) {
      const std::optional<std::uint16_t> found = icrc_.verify(bytes, ip_id);
      ip_id = found.value_or(ip_id);
      Arrival& arrival = arrivals_[count++];
      arrival.source = source_;
      arrival.intact = found.has_value();
      arrival.ip_id = ip_id;
    } else {
      ++counters_.malformed_packets;
    }
    if (capture_ != nullptr) capture_->add(source_, destination_, ip_id, {bytes});
    ++ip_id;
  } while (!batch.empty());
  if (capture_ != nullptr) capture_->flush();
  return std::span(arrivals_).first(count);
}

}  // namespace wv::link
