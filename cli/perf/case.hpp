// One measurement, as plain data that reaches kernels and the other end unchanged.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "warpverbs/detail/annotations.hpp"
#include "warpverbs/operation.hpp"

namespace wv::cli {

enum class Test : std::uint8_t {
  write_bw,
  read_bw,
  send_bw,
  write_lat,
  read_lat,
  send_lat,
  atomic_lat
};
enum class From : std::uint8_t { cpu, kernel, stream };
enum class Place : std::uint8_t { host, gpu };
enum class Scope : std::uint8_t { thread, warp, block };
enum class Posting : std::uint8_t { single, reserved };

/// The spellings of an enumeration's values, in order.
constexpr auto names_of(Test /*unused*/) {
  return std::array{"write-bw", "read-bw",  "send-bw",   "write-lat",
                    "read-lat", "send-lat", "atomic-lat"};
}
constexpr auto names_of(From /*unused*/) { return std::array{"cpu", "kernel", "stream"}; }
constexpr auto names_of(Place /*unused*/) { return std::array{"host", "gpu"}; }
constexpr auto names_of(Scope /*unused*/) { return std::array{"thread", "warp", "block"}; }
constexpr auto names_of(Posting /*unused*/) { return std::array{"single", "reserved"}; }
constexpr auto names_of(SignalAction /*unused*/) { return std::array{"none", "add", "set"}; }

template <class Enum>
const char* name(Enum value) {
  return names_of(value).at(static_cast<std::size_t>(value));
}

inline constexpr std::uint32_t kWarpSize = 32;
inline constexpr std::uint32_t kMostWarps = 16;
inline constexpr std::uint32_t kMostQueues = 64;
inline constexpr std::uint32_t kMostBatch = 65'536;
inline constexpr std::uint32_t kMostIterations = 10'000'000;
inline constexpr std::uint32_t kMostCases = 1024;
inline constexpr std::uint64_t kMostOperations = std::uint64_t{1} << 31;  ///< On each queue.
inline constexpr std::uint64_t kMostBufferBytes = std::uint64_t{4} << 30;

struct Case {
  std::uint64_t size = 0;
  std::uint64_t seed = 0;  ///< Of the random data.
  std::uint32_t queues = 1;
  std::uint32_t iterations = 1;  ///< Timed ones.
  std::uint32_t warm_up = 0;     ///< Untimed rounds at the start of a latency test.
  std::uint32_t batch = 1;       ///< Operations in an iteration.
  std::uint32_t slots = 1;       ///< Distinct addresses that the operations go round.
  std::uint32_t depth = 1;
  std::uint32_t warps = 1;  ///< In the block that posts to a queue.
  std::uint32_t run = 1;    ///< Slots in a reservation.
  Test test = Test::write_bw;
  From from = From::cpu;
  Place memory = Place::host;
  Scope scope = Scope::warp;
  Posting posting = Posting::single;
  SignalAction signal = SignalAction::none;
  bool verify = false;

  WV_HOST_DEVICE bool is_bandwidth() const { return test <= Test::send_bw; }
  WV_HOST_DEVICE bool is_write() const { return test == Test::write_bw || test == Test::write_lat; }
  WV_HOST_DEVICE bool is_read() const { return test == Test::read_bw || test == Test::read_lat; }
  WV_HOST_DEVICE bool is_ping_pong() const {
    return test == Test::write_lat || test == Test::send_lat;
  }

  /// Each write carries its round's number into the very word that the peer waits on.
  WV_HOST_DEVICE bool writes_round_numbers() const {
    return test == Test::write_lat && signal == SignalAction::none;
  }

  /// What an end that posts puts on each queue.
  WV_HOST_DEVICE std::uint32_t operations() const { return warm_up + iterations * batch; }

  /// Whether a reserved slot is filled by one thread rather than a warp. That is faster when the
  /// payload is short, or is not copied by the poster at all.
  WV_HOST_DEVICE bool fills_by_thread() const { return is_read() || size <= 512 || size > 4096; }

  bool uses_gpu() const { return from != From::cpu || memory == Place::gpu; }
};

/// Throws `Error`, naming the flag, unless the case can be run.
void validate(const Case& spec);

/// "4 KiB", but "4097 B": the sizes of a sweep must not round to the same text.
std::string exact_size(std::uint64_t bytes);

/// "write-bw, 4 KiB, 4 queues, from kernel".
std::string describe(const Case& spec);

}  // namespace wv::cli
