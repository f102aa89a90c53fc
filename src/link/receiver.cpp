#include "link/receiver.hpp"

#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "link/batch.hpp"
#include "link/traffic_class.hpp"

namespace wv::link {
namespace {

/// What is true of every packet in a batch.
struct Ancillary {
  int segment_size = 0;  ///< Zero for a datagram that came alone.
  int traffic_class = 0;
};

Ancillary ancillary_of(msghdr& message) {
  Ancillary found;
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level == SOL_UDP && header->cmsg_type == UDP_GRO) {
      std::memcpy(&found.segment_size, CMSG_DATA(header), sizeof(int));
    } else if (header->cmsg_level == IPPROTO_IP && header->cmsg_type == IP_TOS) {
      found.traffic_class = *CMSG_DATA(header);
    } else if (header->cmsg_level == IPPROTO_IPV6 && header->cmsg_type == IPV6_TCLASS) {
      std::memcpy(&found.traffic_class, CMSG_DATA(header), sizeof(int));
    }
  }
  return found;
}

}  // namespace

Arrival Arrival::alone(std::uint32_t index) const {
  Arrival one = *this;
  one.train = {};
  one.ip_id += index;
  if (index != 0) wire::parse_into(train.bytes(index), one.packet);
  return one;
}

Receiver::Received Receiver::receive(int socket, const base::SocketAddress& local,
                                     std::span<std::byte> buffer) {
  sockaddr_storage from;
  alignas(cmsghdr) std::array<std::byte, 2 * CMSG_SPACE(sizeof(int))> control{};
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
  const auto [segment_size, traffic_class] = ancillary_of(message);
  const std::uint64_t before = counters_.packets_received;
  const std::span<const Arrival> arrivals =
      cut(buffer.first(size), segment_size == 0 ? size : static_cast<std::size_t>(segment_size),
          static_cast<std::uint8_t>(traffic_class));
  return {size, arrivals, counters_.packets_received - before};
}

/// Makes a train of `first`, which was parsed from `bytes`, and the packets that it can take from
/// the front of `rest`.
void Receiver::couple(Arrival& first, std::span<const std::byte> bytes,
                      std::span<const std::byte>& rest) {
  wire::Train train(first.packet, bytes);
  // A train stays within the identifications that our own peers use, or outside them.
  const std::uint32_t most = kMaxBatchPackets - first.ip_id % kMaxBatchPackets;
  while (rest.size() >= bytes.size() && train.count() < most && train.continues() &&
         icrc_.holds(rest.first(bytes.size()), first.ip_id + train.count())) {
    train.extend();
    rest = rest.subspan(bytes.size());
  }
  if (train.count() == 1) return;
  first.train = train;
  counters_.packets_received += train.count() - 1;
}

std::span<const Arrival> Receiver::cut(std::span<const std::byte> batch, std::size_t segment_size,
                                       std::uint8_t traffic_class) {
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
      arrival.marked = (traffic_class & TrafficClass::kEcnMask) == TrafficClass::kCongested;
      arrival.rail = rail_;
      arrival.train = {};
      if (found && !batch.empty() && capture_ == nullptr && wire::Train::can_lead(arrival.packet)) {
        couple(arrival, bytes, batch);
        ip_id += arrival.packets() - 1;
      }
      acknowledgements_ += wire::traits(arrival.packet.headers.opcode).aeth ? 1 : 0;
    } else {
      ++counters_.malformed_packets;
    }
    if (capture_ != nullptr) capture_->add(source_, destination_, ip_id, traffic_class, {bytes});
    ++ip_id;
  } while (!batch.empty());
  if (capture_ != nullptr) capture_->flush();
  return std::span(arrivals_).first(count);
}

}  // namespace wv::link
