#include "link/transmitter.hpp"

#include <netinet/udp.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "wire/packet.hpp"

namespace wv::link {
namespace {

using Entry = Batch::Entry;

iovec piece(const std::byte* begin, const std::byte* end) {
  return {const_cast<std::byte*>(begin), static_cast<std::size_t>(end - begin)};
}

void flip(const Entry& entry) {
  if (!entry.corrupt) return;
  const std::size_t bit = *entry.corrupt % (8 * (entry.head.size() + entry.tail.size()));
  entry.head.data()[bit / 8] ^= std::byte{1} << (bit % 8);
}

// The kernel gives each packet of a call its index as its IPv4 identification.
void seal(const Route& route, std::span<const Entry> entries) {
  std::uint16_t ip_id = 0;
  for (const Entry& entry : entries) {
    if (ip_id + 1U < entries.size()) {
      prefetch(entries[ip_id + 1U].payload, 0, wire::kMaxPacketSize);
    }
    wire::store_icrc(entry.tail.last(wire::kIcrcSize).data(),
                     route.icrc().compute(entry.head, entry.payload, ip_id++));
    flip(entry);
  }
}

}  // namespace

/// A class for one call would override the priority, so the socket itself changes.
void Transmitter::classify(const Route& route) {
  const int socket = route.descriptor();
  for (Classed& each : sockets_) {
    if (each.socket != socket && each.socket != -1) continue;
    each.socket = socket;
    if (std::exchange(each.traffic_class, route.traffic_class()) != route.traffic_class()) {
      set_traffic_class(socket, route.source().ip.is_v4(), each.traffic_class);
    }
    return;
  }
}

void Transmitter::send(Batch& batch) {
  classify(batch.route);
  batch.outcome = {};
  const Entries entries = std::span(batch.entries).first(batch.count);
  if (batch.count == 1 || !batching_) {
    send_singly(batch, entries);
  } else if (const int error = transmit(batch, entries); error == EIO || error == EINVAL) {
    // The device or the socket cannot cut batches up, unless the packets fail singly as well.
    send_singly(batch, entries);
    batching_ = batch.outcome.refused != 0;
  } else {
    account(batch, entries, error);
  }
  if (capture_ != nullptr) capture_->flush();
}

void Transmitter::send_singly(Batch& batch, Entries entries) {
  for (const Entry& entry : entries) account(batch, {&entry, 1}, transmit(batch, {&entry, 1}));
}

// One system call. Returns its `errno`, or zero; after a failure the packets can be sent again.
int Transmitter::transmit(Batch& batch, Entries entries) {
  const Route& route = batch.route;
  seal(route, entries);
  // All that lies between two uncopied payloads is one piece of the buffer.
  std::size_t count = 0;
  const std::byte* run = entries.front().head.data();
  for (const Entry& entry : entries) {
    if (entry.payload.empty()) continue;
    pieces_[count++] = piece(run, entry.tail.data());
    pieces_[count++] = piece(entry.payload.data(), entry.payload.data() + entry.payload.size());
    run = entry.tail.data();
  }
  pieces_[count++] = piece(run, entries.back().tail.data() + entries.back().tail.size());

  ++batch.outcome.calls;
  ssize_t sent = 0;
  if (entries.size() == 1 && count == 1) {
    sent = sendto(route.descriptor(), pieces_[0].iov_base, pieces_[0].iov_len, 0, route.native(),
                  route.native_size());
  } else {
    msghdr message{};
    message.msg_name = const_cast<sockaddr*>(route.native());
    message.msg_namelen = route.native_size();
    message.msg_iov = pieces_.data();
    message.msg_iovlen = count;
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(std::uint16_t))> control{};
    if (entries.size() > 1) {
      const auto segment_size = static_cast<std::uint16_t>(batch.segment_size);
      cmsghdr header{};
      header.cmsg_len = CMSG_LEN(sizeof segment_size);
      header.cmsg_level = SOL_UDP;
      header.cmsg_type = UDP_SEGMENT;
      std::memcpy(control.data(), &header, sizeof header);
      std::memcpy(&control[CMSG_LEN(0)], &segment_size, sizeof segment_size);
      message.msg_control = control.data();
      message.msg_controllen = control.size();
    }
    sent = sendmsg(route.descriptor(), &message, 0);
  }
  if (sent >= 0) return 0;
  for (const Entry& entry : entries) flip(entry);
  return errno;
}

void Transmitter::account(Batch& batch, Entries entries, int error) {
  if (error != 0) {
    batch.outcome.refused += entries.size();
    batch.outcome.error = error;
    return;
  }
  batch.outcome.sent += entries.size();
  if (capture_ == nullptr) return;
  const Route& route = batch.route;
  std::uint16_t ip_id = 0;
  for (const Entry& entry : entries) {
    capture_->add(route.source(), route.peer(), ip_id++, route.traffic_class().byte,
                  {entry.head, entry.payload, entry.tail});
  }
}

}  // namespace wv::link
