// What the packet tests share.
#pragma once

#include <gmock/gmock.h>
#include <netinet/in.h>

#include <cstdlib>
#include <span>
#include <string>
#include <vector>

#include "base/file_descriptor.hpp"
#include "base/ip_address.hpp"
#include "base/refusal.hpp"
#include "base/temporary_folder.hpp"
#include "packets/frames.hpp"
#include "packets/rules.hpp"
#include "support/patience.hpp"
#include "warpverbs/packets.hpp"

namespace wv::test {

using testing::ElementsAre;
using testing::HasSubstr;

inline constexpr Timeout kAtOnce = Timeout::seconds(0);

inline void skip_unless_required(const char* variable, const std::string& reason) {
  const char* required = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  if (required != nullptr && std::string_view(required) == "1") FAIL() << reason;
  GTEST_SKIP() << reason;
}

inline Settings packet_settings() {
  Settings settings;
  settings.timeout = patience();
  settings.log = LogLevel::error;
  return settings;
}

inline PacketPortOptions small_options() {
  PacketPortOptions options;
  options.runs_on = RunsOn::cpu;
  options.receive_buffer = options.source_buffer = kMinPacketBuffer;
  options.receive_depth = 4096;
  options.send_depth = 64;
  return options;
}

inline std::uint64_t time_of_frame(std::size_t index) { return 1'600'000'000'000'000'001 + index; }

inline void write_capture(const std::string& path, std::span<const Frame> frames) {
  pcap_dumper_t* file =
      pcap_dump_open(packets::pcap_without_source(DLT_EN10MB).get(), path.c_str());
  ASSERT_NE(file, nullptr);
  for (std::size_t i = 0; i < frames.size(); ++i) {
    const auto size = static_cast<std::uint32_t>(frames[i].size());
    const pcap_pkthdr header{{1'600'000'000, static_cast<suseconds_t>(1 + i)}, size, size};
    pcap_dump(reinterpret_cast<u_char*>(file), &header,
              reinterpret_cast<const u_char*>(frames[i].data()));
  }
  pcap_dump_close(file);
}

struct Arrival {
  Frame frame;
  std::uint64_t timestamp;
  std::uint32_t rule;
};

/// `count` packets, or fewer if the queue closes or stays empty.
inline std::vector<Arrival> take(const PacketReceiver& queue, std::uint32_t count = ~0U) {
  std::vector<Arrival> arrivals;
  while (arrivals.size() < count) {
    const PacketBatch batch = queue.receive_some(Thread(), count - arrivals.size());
    if (batch.status() != Status::ok) break;
    for (std::uint32_t i = 0; i < batch.size(); ++i) {
      const Packet packet = batch[i];
      arrivals.push_back(
          {{packet.data, packet.data + packet.length}, packet.timestamp, packet.rule});
    }
    batch.release(Thread());
  }
  return arrivals;
}

inline std::vector<Frame> frames_of(const std::vector<Arrival>& arrivals) {
  std::vector<Frame> frames;
  for (const Arrival& arrival : arrivals) frames.push_back(arrival.frame);
  return frames;
}

/// The address that a port's `info().name` gives.
inline base::SocketAddress address_of(const PacketPort& port) {
  const std::string name = port.info().name;
  const std::size_t colon = name.rfind(':');
  return {*base::IpAddress::parse(name.substr(0, colon)),
          static_cast<std::uint16_t>(std::stoi(name.substr(colon + 1)))};
}

/// An ordinary socket.
class UdpPeer {
 public:
  explicit UdpPeer(const char* ip, std::uint16_t port = 0) {
    sockaddr_storage native{};
    socklen_t size = base::SocketAddress{*base::IpAddress::parse(ip), port}.to_native(native);
    socket_ = base::FileDescriptor(::socket(native.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const timeval limit{patience().count(), 0};
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    EXPECT_EQ(::bind(socket_.get(), reinterpret_cast<sockaddr*>(&native), size), 0);
    ::getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&native), &size);
    address = base::SocketAddress::from_native(reinterpret_cast<sockaddr&>(native));
  }

  void send(const base::SocketAddress& to, std::string_view text) const {
    sockaddr_storage native{};
    const socklen_t size = to.to_native(native);
    ASSERT_EQ(::sendto(socket_.get(), text.data(), text.size(), 0,
                       reinterpret_cast<sockaddr*>(&native), size),
              static_cast<ssize_t>(text.size()));
  }

  std::string receive(int flags = 0) const {
    std::string text(65536, '\0');
    text.resize(std::max<ssize_t>(0, ::recv(socket_.get(), text.data(), text.size(), flags)));
    return text;
  }

  base::SocketAddress address;

 private:
  base::FileDescriptor socket_;
};

inline std::string payload_of(const Frame& frame) {
  const PacketHeaders headers = parse_headers(packet_of(frame));
  return {reinterpret_cast<const char*>(frame.data()) + headers.payload_offset,
          headers.payload_length};
}

}  // namespace wv::test
