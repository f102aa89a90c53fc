#include "network.hpp"

#include <arpa/inet.h>
#include <isa-l/crc.h>
#include <netinet/udp.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "base/file_descriptor.hpp"

namespace wv::skeleton {
namespace {

constexpr std::uint64_t kMostInBatch = 64;
constexpr std::uint64_t kMostBatchBytes = 65'000;

void check(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
}

base::FileDescriptor udp_socket() {
  const int descriptor = socket(AF_INET, SOCK_DGRAM, 0);
  check(descriptor, "socket");
  return base::FileDescriptor(descriptor);
}

void set_option(const base::FileDescriptor& socket, int level, int name, int value) {
  check(setsockopt(socket.get(), level, name, &value, sizeof value), "setsockopt");
}

std::uint32_t crc(const Lane& lane, const char* packet) {
  return crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(packet), lane.stride - kCrc);
}

void transmit(const std::stop_token& stop, Lane lane, const base::FileDescriptor& socket,
              sockaddr_in to) {
  for (std::uint64_t next = 0; !stop.stop_requested();) {
    if (next - *lane.landed > kWindow) continue;
    const std::uint64_t slot = next % kSlots;
    const std::uint64_t most =
        std::min({kMostInBatch, kMostBatchBytes / lane.stride, kSlots - slot});
    std::uint64_t count = 0;
    for (; count < most && lane.posted[slot + count] == next + count + 1; ++count) {
      char* packet = lane.tx + (slot + count) * lane.stride;
      const std::uint32_t sum = crc(lane, packet);
      std::memcpy(packet + lane.stride - kCrc, &sum, kCrc);
    }
    if (count == 0) continue;
    // A batch that is refused or lost shows as a stall, which the kernels report.
    sendto(socket.get(), lane.tx + slot * lane.stride, count * lane.stride, 0,
           reinterpret_cast<const sockaddr*>(&to), sizeof to);
    next += count;
    *lane.sent = next;
  }
}

void receive(const std::stop_token& stop, Lane lane, const base::FileDescriptor& socket,
             std::atomic<bool>* corrupt) {
  for (std::uint64_t next = 0, freed = 0; !stop.stop_requested();) {
    while (freed < next && lane.moved[freed % kSlots] == freed + 1) ++freed;
    if (next + kMostInBatch > freed + kSlots) continue;
    char* packet = lane.rx + next % kSlots * lane.stride;
    ssize_t got = recv(socket.get(), packet, (kSlots - next % kSlots) * lane.stride, MSG_DONTWAIT);
    if (got <= 0) continue;
    for (; got > 0; got -= lane.stride, packet += lane.stride, ++next) {
      const std::uint32_t sum = crc(lane, packet);
      if (std::memcmp(packet + lane.stride - kCrc, &sum, kCrc) != 0) *corrupt = true;
    }
    *lane.landed = next;
  }
}

}  // namespace

Network::Network(std::span<const Lane> lanes) {
  for (const Lane& lane : lanes) {
    base::FileDescriptor in = udp_socket();
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof address;
    check(bind(in.get(), reinterpret_cast<sockaddr*>(&address), size), "bind");
    check(getsockname(in.get(), reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
    set_option(in, SOL_SOCKET, SO_RCVBUF, 4 << 20);
    set_option(in, SOL_UDP, UDP_GRO, 1);

    base::FileDescriptor out = udp_socket();
    set_option(out, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
    set_option(out, SOL_UDP, UDP_SEGMENT, lane.stride);
    threads_.emplace_back(transmit, lane, std::move(out), address);
    threads_.emplace_back(receive, lane, std::move(in), &corrupt_);
  }
}

}  // namespace wv::skeleton
