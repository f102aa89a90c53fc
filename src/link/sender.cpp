#include "link/sender.hpp"

#include <netinet/udp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace wv::link {
namespace {

// Up to this size a copy costs less than two more pieces for the kernel and a second CRC call.
constexpr std::size_t kLargestCopiedPayload = 256;

// A payload's start is asked for when it joins the batch, and the rest one checksum ahead.
constexpr std::size_t kPrefetchedFirst = 1024;

void prefetch(std::span<const std::byte> payload, std::size_t from, std::size_t to) {
  for (; from < std::min(to, payload.size()); from += 64) __builtin_prefetch(&payload[from], 0, 2);
}

iovec piece(const std::byte* begin, const std::byte* end) {
  return {const_cast<std::byte*>(begin), static_cast<std::size_t>(end - begin)};
}

}  // namespace

bool Sender::has_room(std::size_t size) const {
  return count_ < kMaxBatchPackets && batch_size_ + size <= kMaxBatchBytes;
}

bool Sender::send(const Route& route, const wire::Headers& headers,
                  std::span<const std::byte> payload, wire::PacketSink::Payload kind) {
  const std::size_t size = wire::packet_size(headers.opcode, payload.size());
  if (size > wire::kMaxPacketSize) [[unlikely]] {
    ++counters_.send_errors;
    error_ = EMSGSIZE;
    return false;
  }
  if (count_ != 0 && (ended_ || size > segment_size_ || !has_room(size) || route != route_))
    flush();
  if (count_ == 0) {
    route_ = route;
    segment_size_ = size;
  }

  const std::span<std::byte> room = std::span(buffer_).subspan(buffer_used_);
  const std::size_t padding = wire::padding_for(payload.size());
  std::size_t head_size = wire::encode_headers(headers, payload.size(), room);
  std::size_t tail_size = padding + wire::kIcrcSize;
  if (payload.size() <= kLargestCopiedPayload || kind == wire::PacketSink::Payload::fleeting) {
    if (!payload.empty()) std::memcpy(&room[head_size], payload.data(), payload.size());
    std::memset(&room[head_size + payload.size()], 0, wire::kIcrcSize);  // Covers any padding.
    head_size += payload.size() + padding;
    tail_size = wire::kIcrcSize;
    payload = {};
  } else {
    // The ICRC is computed when the batch is full, so the payload can travel from memory meanwhile.
    prefetch(payload, 0, kPrefetchedFirst);
    std::memset(&room[head_size], 0, wire::kIcrcSize);
  }
  entries_[count_++] = {room.first(head_size), payload, room.subspan(head_size, tail_size), {}};
  buffer_used_ += head_size + tail_size;
  batch_size_ += size;
  ended_ = size < segment_size_;
  return !has_room(segment_size_);
}

/// A class for one call would override the priority, so the socket itself changes.
void Sender::classify() {
  const int socket = route_.descriptor();
  for (Classed& each : sockets_) {
    if (each.socket != socket && each.socket != -1) continue;
    each.socket = socket;
    if (std::exchange(each.traffic_class, route_.traffic_class()) != route_.traffic_class()) {
      set_traffic_class(socket, route_.source().ip.is_v4(), each.traffic_class);
    }
    return;
  }
}

void Sender::flush() {
  if (count_ == 0) return;
  classify();
  const std::span<const Entry> entries = std::span(entries_).first(count_);
  if (count_ == 1 || !batching_) {
    send_singly(entries);
  } else if (const int error = transmit(entries); error == EIO || error == EINVAL) {
    // The device or the socket cannot cut batches up, unless the packets fail singly as well.
    const std::uint64_t errors_before = counters_.send_errors;
    send_singly(entries);
    batching_ = counters_.send_errors != errors_before;
  } else {
    account(entries, error);
  }
  if (capture_ != nullptr) capture_->flush();
  count_ = batch_size_ = buffer_used_ = 0;
}

void Sender::send_singly(std::span<const Entry> entries) {
  for (const Entry& entry : entries) account({&entry, 1}, transmit({&entry, 1}));
}

void Sender::flip(const Entry& entry) {
  if (!entry.corrupt) return;
  const std::size_t bit = *entry.corrupt % (8 * (entry.head.size() + entry.tail.size()));
  const auto start = static_cast<std::size_t>(entry.head.data() - buffer_.data());
  buffer_[start + bit / 8] ^= std::byte{1} << (bit % 8);
}

// The kernel gives each packet of a call its index as its IPv4 identification.
void Sender::seal(std::span<const Entry> entries) {
  std::uint16_t ip_id = 0;
  for (const Entry& entry : entries) {
    if (ip_id + 1U < entries.size()) {
      prefetch(entries[ip_id + 1U].payload, kPrefetchedFirst, wire::kMaxPacketSize);
    }
    wire::store_icrc(entry.tail.last(wire::kIcrcSize).data(),
                     route_.icrc().compute(entry.head, entry.payload, ip_id++));
    flip(entry);
  }
}

// One system call. Returns its `errno`, or zero; after a failure the packets can be sent again.
int Sender::transmit(std::span<const Entry> entries) {
  seal(entries);
  // All that lies between two uncopied payloads is one piece of `buffer_`.
  std::size_t count = 0;
  const std::byte* run = entries.front().head.data();
  for (const Entry& entry : entries) {
    if (entry.payload.empty()) continue;
    pieces_[count++] = piece(run, entry.tail.data());
    pieces_[count++] = piece(entry.payload.data(), entry.payload.data() + entry.payload.size());
    run = entry.tail.data();
  }
  pieces_[count++] = piece(run, entries.back().tail.data() + entries.back().tail.size());

  ++counters_.send_calls;
  ssize_t sent = 0;
  if (entries.size() == 1 && count == 1) {
    sent = sendto(route_.descriptor(), pieces_[0].iov_base, pieces_[0].iov_len, 0, route_.native(),
                  route_.native_size());
  } else {
    msghdr message{};
    message.msg_name = const_cast<sockaddr*>(route_.native());
    message.msg_namelen = route_.native_size();
    message.msg_iov = pieces_.data();
    message.msg_iovlen = count;
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(std::uint16_t))> control{};
    if (entries.size() > 1) {
      const auto segment_size = static_cast<std::uint16_t>(segment_size_);
      cmsghdr header{};
      header.cmsg_len = CMSG_LEN(sizeof segment_size);
      header.cmsg_level = SOL_UDP;
      header.cmsg_type = UDP_SEGMENT;
      std::memcpy(control.data(), &header, sizeof header);
      std::memcpy(&control[CMSG_LEN(0)], &segment_size, sizeof segment_size);
      message.msg_control = control.data();
      message.msg_controllen = control.size();
    }
    sent = sendmsg(route_.descriptor(), &message, 0);
  }
  if (sent >= 0) return 0;
  for (const Entry& entry : entries) flip(entry);
  return errno;
}

void Sender::account(std::span<const Entry> entries, int error) {
  if (error != 0) {
    counters_.send_errors += entries.size();
    error_ = error;
    return;
  }
  counters_.packets_sent += entries.size();
  if (capture_ == nullptr) return;
  std::uint16_t ip_id = 0;
  for (const Entry& entry : entries) {
    capture_->add(route_.source(), route_.peer(), ip_id++, route_.traffic_class().byte,
                  {entry.head, entry.payload, entry.tail});
  }
}

}  // namespace wv::link
