#include "traffic.hpp"

#include <cstring>
#include <future>

#include "packets/frames.hpp"
#include "packets/veth.hpp"
#include "receivers.hpp"

namespace {

constexpr std::uint32_t kPiece = 4096;

}  // namespace

double cpu_seconds(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

Traffic::Traffic(unsigned senders, std::uint32_t frame_size) : frame_size_(frame_size) {
  const auto far = wv::packets::Interface::find(wv::test::kFarEnd);
  for (unsigned i = 0; i < senders; ++i) {
    sockets_.emplace_back(
        far, i, wv::packets::XdpSocket::Shape{1024, kPiece, frame_size > kPiece, true, true});
    wv::test::Frame frame = wv::test::udp_frame(0, frame_size, kFirstPort + i);
    frame.back() = kLastByte;
    wv::store_be16(&frame[wv::test::kUdpHeaders - 2], 0);  // As if a NIC had verified the checksum.
    std::memcpy(sockets_.back().buffers.get(), frame.data(), frame.size());
  }
}

void Traffic::send_burst(wv::packets::XdpSocket& from, std::uint32_t packets) const {
  std::uint32_t end = from.packets.produced();
  for (; packets != 0; --packets) {
    for (std::uint32_t at = 0; at < frame_size_; at += kPiece) {
      from.packets[end++] = {at, std::min(kPiece, frame_size_ - at),
                             at + kPiece < frame_size_ ? wv::packets::kXdpContinues : 0};
    }
  }
  from.packets.produce_to(end);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  for (;;) {
    ::sendto(from.socket.get(), nullptr, 0, MSG_DONTWAIT, nullptr, 0);
    from.spare.consume_to(from.spare.produced());
    if (from.packets.consumed() == end) return;
    if (std::chrono::steady_clock::now() > deadline) {
      wv::base::fail("the veth pair takes no frames: {}", wv::base::error_text());
    }
  }
}

Traffic::Sent Traffic::send(double rate, std::chrono::duration<double> time) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start);
  };
  const auto run = [&](wv::packets::XdpSocket* socket) {
    Sent sent;
    for (auto now = elapsed(); now < time; now = elapsed()) {
      const double due = now.count() * rate / static_cast<double>(sockets_.size());
      const auto burst = static_cast<std::uint32_t>(
          std::clamp(due - static_cast<double>(sent.packets), 0.0, 32.0));
      if (burst != 0) send_burst(*socket, burst);
      sent.packets += burst;
    }
    sent.cpu_seconds = cpu_seconds(CLOCK_THREAD_CPUTIME_ID);
    return sent;
  };
  std::vector<std::future<Sent>> senders;
  for (auto& socket : sockets_) senders.push_back(std::async(std::launch::async, run, &socket));
  Sent all;
  for (std::future<Sent>& sender : senders) {
    const Sent sent = sender.get();
    all.packets += sent.packets;
    all.cpu_seconds += sent.cpu_seconds;
  }
  all.seconds = elapsed().count();
  return all;
}

void Traffic::send_one(std::uint32_t number) {
  wv::store_be32(sockets_[0].buffers.get() + wv::test::kUdpHeaders, number);
  send_burst(sockets_[0], 1);
}
