// The senders. Each has a thread, a queue of the veth pair and a UDP port to itself.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "packets/xdp_socket.hpp"

/// Of the CPU, for `CLOCK_THREAD_CPUTIME_ID` or `CLOCK_PROCESS_CPUTIME_ID`.
double cpu_seconds(clockid_t clock);

class Traffic {
 public:
  struct Sent {
    std::uint64_t packets = 0;
    double seconds = 0;
    double cpu_seconds = 0;  ///< On a veth pair that includes Linux's work in receiving.
  };

  Traffic(unsigned senders, std::uint32_t frame_size);

  /// Evenly, at `rate` packets a second in all, or as fast as they can if that is less.
  Sent send(double rate, std::chrono::duration<double> time);
  /// From the first sender and the calling thread, with this number at the head of its payload.
  void send_one(std::uint32_t number);

 private:
  void send_burst(wv::packets::XdpSocket& from, std::uint32_t packets) const;

  std::uint32_t frame_size_;
  std::vector<wv::packets::XdpSocket> sockets_;
};
