// Plays a sensor on loopback.
#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <numbers>
#include <system_error>

#include "pipeline.hpp"

class Sensor {
 public:
  explicit Sensor(std::uint16_t port) : to_{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}} {}
  Sensor(const Sensor&) = delete;
  Sensor& operator=(const Sensor&) = delete;
  ~Sensor() { close(socket_); }

  static std::uint32_t tone_of(std::uint32_t frame) { return (frame * 397 + 11) % kSamples; }

  /// Its part of a tone, under noise that is twice as strong.
  void send(std::uint32_t sequence) {
    std::array<std::byte, kPayloadSize> payload{};
    wv::store_be32(payload.data(), sequence);
    for (std::uint32_t i = 0; i < kPartSamples; ++i) {
      const std::uint32_t time = sequence % kParts * kPartSamples + i;
      const double phase = 2 * std::numbers::pi * tone_of(sequence / kParts) * time / kSamples;
      wv::store_be16(&payload[4 + 4 * i], noisy(std::cos(phase)));
      wv::store_be16(&payload[6 + 4 * i], noisy(std::sin(phase)));
    }
    const auto* address = reinterpret_cast<const sockaddr*>(&to_);
    if (sendto(socket_, payload.data(), payload.size(), 0, address, sizeof to_) < 0) {
      throw std::system_error(errno, std::generic_category(), "the sensor cannot send");
    }
  }

 private:
  std::uint32_t noisy(double value) {
    noise_ = noise_ * 1664525 + 1013904223;
    return static_cast<std::uint32_t>(std::lround(4096 * value)) + (noise_ >> 18) - 8192;
  }

  int socket_ = socket(AF_INET, SOCK_DGRAM, 0);
  sockaddr_in to_;
  std::uint32_t noise_ = 1;
};
