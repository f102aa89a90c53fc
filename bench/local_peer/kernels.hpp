// The kernels of local_peer: ping-pongs with and without the library, and a bulk write.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "warpverbs/device.hpp"

enum class Rally : std::uint8_t {
  bare_relaxed,  ///< Volatile stores and loads, which hand nothing over.
  bare_gpu,      ///< Release and acquire at GPU scope, as a signal on one GPU needs.
  bare_system,   ///< Release and acquire at system scope, as a signal between GPUs needs.
  word,          ///< An 8-byte write, of the word that the peer waits for, from a warp.
  signal,        ///< A lone `then_add`.
  message,       ///< 64 bytes and a `then_set`.
  thread_word,   ///< `word` from one thread, as the bare ones are played.
};

struct Outcome {
  wv::Status status = wv::Status::pending;
  double nanoseconds = 0;  ///< One way.
};

struct Court {
  static constexpr std::uint64_t kWarmUp = 1000;
  static constexpr std::uint64_t kRounds = 20'000;

  wv::DeviceQueue queue;
  wv::Span own;  ///< A word that is zero, and then 64 bytes to send and 64 to receive.
  wv::RemoteSpan theirs;
  std::uint64_t* mapped = nullptr;  ///< The peer's word, by a mapping of the benchmark's own.
  bool serves = false;
  Outcome* outcome = nullptr;
};

void launch_rally(cudaStream_t stream, Rally rally, const Court& court);

/// Blocks that share the queue each write a slice.
void launch_bulk_write(cudaStream_t stream, wv::DeviceQueue queue, wv::RemoteSpan to,
                       wv::Span from);
