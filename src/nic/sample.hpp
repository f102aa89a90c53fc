// What a NIC tells `warpverbs stat`. There is no place in it for a key, a token or data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warpverbs/counters.hpp"
#include "warpverbs/limits.hpp"

namespace wv::nic {

inline constexpr std::size_t kLongestSampleText = 256;  ///< Bytes; a longer name is cut.
inline constexpr std::size_t kLongestSample = std::size_t{kMaxQueues} * 4096;

/// As in `WaitReport`.
struct WaitSample {
  std::string waiter;  ///< "cpu" or "kernel".
  std::string kind;    ///< A `WaitKind`, or "counter".
  std::string status;
  std::uint64_t wanted = 0;
  std::uint64_t seen = 0;
  std::uint64_t nanoseconds = 0;
};

struct QueueSample {
  std::uint64_t serial = 0;  ///< Unlike a number, a NIC never uses it again.
  std::uint64_t number = 0;
  std::string name{};
  std::string path{};
  std::string status{};
  std::string peer{};
  std::uint64_t mtu = 0;
  QueueCounters counters{};
  std::vector<WaitSample> waits{};
};

struct NicSample {
  std::uint64_t nanoseconds = 0;  ///< When it was taken, on the process's steady clock.
  std::string address{};          ///< IP address and port, or device and port.
  std::string path{};
  NicCounters counters{};
  std::vector<WaitSample> waits{};  ///< For counters, which belong to no queue.
  std::vector<QueueSample> queues{};
};

/// A line for each record, of NAME=VALUE fields between tabs. A reader passes over the records and
/// fields that it does not know, so releases can add some.
std::string encode_sample(const NicSample& sample);

/// Nothing if the text is cut short or malformed.
std::optional<NicSample> decode_sample(std::string_view text);

}  // namespace wv::nic
