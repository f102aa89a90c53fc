// Reassembles a sensor's frames and finds the strongest frequency in each. One block runs it.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "warpverbs/packets.hpp"

inline constexpr unsigned kSampleBits = 12;
inline constexpr unsigned kSamples = 1U << kSampleBits;  ///< In a frame.
inline constexpr unsigned kParts = 16;                   ///< Packets in a frame.
inline constexpr unsigned kPartSamples = kSamples / kParts;
/// A packet holds a sequence number, and then pairs of signed 16-bit numbers, all big-endian.
inline constexpr unsigned kPayloadSize = 4 + 4 * kPartSamples;
inline constexpr unsigned kWindow = 4;  ///< Frames that may be incomplete at once.

/// It travels as a ring's note.
struct Result {
  static constexpr std::uint32_t kLost = 0xffffffff;
  std::uint32_t frame;
  std::uint32_t peak;  ///< A bin, or `kLost`.
};

struct Complex {
  float real;
  float imaginary;
};

/// A frame that is being put together. It starts zeroed.
struct Assembly {
  std::uint32_t frame;
  std::uint32_t parts;  ///< A bit for each that has come.
  Complex samples[kSamples];
};

struct Workspace {
  Assembly assemblies[kWindow];
  unsigned long long strongest;
};

/// The threads of a block, or one thread of the CPU.
template <class Scope>
class Pipeline {
 public:
  WV_HOST_DEVICE Pipeline(const Scope& scope, unsigned rank, unsigned threads, Workspace& workspace,
                          const wv::BatchRing& results)
      : scope_(scope), rank_(rank), threads_(threads), workspace_(workspace), results_(results) {}

  /// Until the port is closed, or the sensor or the reader of the results stays silent too long.
  WV_HOST_DEVICE void run(const wv::PacketReceiver& queue) {
    while (healthy_) {
      const wv::PacketBatch batch = queue.receive_some(scope_, 64);
      if (batch.status() != wv::Status::ok) break;
      for (unsigned i = 0; i < batch.size(); ++i) {
        const wv::Packet packet = batch[i];
        const wv::PacketHeaders headers = wv::parse_headers(packet);
        if (headers.payload_length == kPayloadSize) place(packet.data + headers.payload_offset);
      }
      batch.release(scope_);
    }
    for (const Assembly& assembly : workspace_.assemblies) report_if_incomplete(assembly);
    results_.close(scope_);
  }

 private:
  static constexpr float kPi = std::numbers::pi_v<float>;
  static constexpr std::uint32_t kAllParts = (1U << kParts) - 1;

  WV_HOST_DEVICE static void sync() {
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
  }

  WV_HOST_DEVICE static unsigned bit_reversed(unsigned index) {
    unsigned reversed = 0;
    for (unsigned bit = 0; bit < kSampleBits; ++bit) reversed = reversed << 1 | (index >> bit & 1);
    return reversed;
  }

  WV_HOST_DEVICE void place(const std::byte* payload) {
    const std::uint32_t frame = wv::load_be32(payload) / kParts;
    const std::uint32_t part = wv::load_be32(payload) % kParts;
    Assembly& assembly = workspace_.assemblies[frame % kWindow];
    const std::uint32_t before = frame == assembly.frame ? assembly.parts : 0;
    if (frame < assembly.frame || (before >> part & 1) != 0) return;  // It is late, or a repeat.
    if (frame > assembly.frame) report_if_incomplete(assembly);
    for (unsigned i = rank_; i < kPartSamples; i += threads_) {
      const std::byte* sample = payload + 4 + 4 * i;
      assembly.samples[bit_reversed(part * kPartSamples + i)] = {
          static_cast<float>(static_cast<std::int16_t>(wv::load_be16(sample))),
          static_cast<float>(static_cast<std::int16_t>(wv::load_be16(sample + 2)))};
    }
    sync();
    if (rank_ == 0) {
      assembly.frame = frame;
      assembly.parts = before | 1U << part;
      workspace_.strongest = 0;
    }
    sync();
    if (assembly.parts != kAllParts) return;
    transform(assembly.samples);
    report({frame, strongest_bin(assembly.samples)});
  }

  /// A radix-2 FFT in place, of samples that are in bit-reversed order. cuFFT is for host code.
  WV_HOST_DEVICE void transform(Complex* samples) const {
    for (unsigned half = 1; half < kSamples; half *= 2) {
      for (unsigned i = rank_; i < kSamples / 2; i += threads_) {
        const float angle = -kPi * static_cast<float>(i % half) / static_cast<float>(half);
        Complex& low = samples[i / half * 2 * half + i % half];
        Complex& high = (&low)[half];
        const Complex turned{high.real * cosf(angle) - high.imaginary * sinf(angle),
                             high.real * sinf(angle) + high.imaginary * cosf(angle)};
        high = {low.real - turned.real, low.imaginary - turned.imaginary};
        low = {low.real + turned.real, low.imaginary + turned.imaginary};
      }
      sync();
    }
  }

  WV_HOST_DEVICE std::uint32_t strongest_bin(const Complex* bins) const {
    unsigned long long best = 0;  // The magnitude, and below it the bin.
    for (unsigned bin = rank_; bin < kSamples; bin += threads_) {
      const auto magnitude =
          static_cast<unsigned long long>(hypotf(bins[bin].real, bins[bin].imaginary));
      if (magnitude >= best / kSamples) best = magnitude * kSamples + bin;
    }
#ifdef __CUDA_ARCH__
    atomicMax(&workspace_.strongest, best);
    sync();
    best = workspace_.strongest;
#endif
    return static_cast<std::uint32_t>(best % kSamples);
  }

  WV_HOST_DEVICE void report_if_incomplete(const Assembly& assembly) {
    if (assembly.parts != 0 && assembly.parts != kAllParts) report({assembly.frame, Result::kLost});
  }

  WV_HOST_DEVICE void report(Result result) {
    const std::uint64_t note = std::uint64_t{result.frame} << 32 | result.peak;
    healthy_ = healthy_ && results_.push(scope_, {}, note) == wv::Status::ok;
  }

  const Scope& scope_;
  unsigned rank_;
  unsigned threads_;
  Workspace& workspace_;
  wv::BatchRing results_;
  bool healthy_ = true;
};
