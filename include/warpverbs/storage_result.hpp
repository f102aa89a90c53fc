// What a storage request is, and how it ended. Host code and kernels share these.
#pragma once

#include <cstdint>

#include "warpverbs/detail/annotations.hpp"

namespace wv {

inline constexpr std::uint64_t kMaxIoSize = std::uint64_t{1} << 40;    ///< Bytes in one request.
inline constexpr std::uint64_t kMaxIoOffset = std::uint64_t{1} << 62;  ///< Where one may begin.

enum class IoKind : std::uint8_t { read, write, flush };

/// A failed request fails nothing else, except that a lost target stays lost.
enum class IoStatus : std::uint8_t {
  ok = 0,
  pending = 1,
  end_of_file = 2,
  no_space = 3,
  read_only = 4,
  io_error = 5,
  target_lost = 6,
  timeout = 7,
  too_large = 8,
  invalid_argument = 9,
  bad_address = 10,
  wrong_gpu = 11,
  gpu_error = 12,
  closed = 13,
};

/// The way that data takes. Only `cufile` may reach GPU memory without passing pinned memory.
enum class IoRoute : std::uint8_t { none, cufile, io_uring, threads, nvme_of };

struct IoResult {
  /// How many bytes from the start of the request were transferred. It is the whole size exactly
  /// when the status is `ok`. After an error, later bytes of the request may have been too.
  std::uint64_t bytes = 0;
  IoStatus status = IoStatus::pending;
  IoRoute route = IoRoute::none;  ///< `none` if the request was refused before it took one.
  /// For a failure, the `errno` of a local file or the NVMe status of a remote one, if it gave any.
  std::uint16_t code = 0;

  WV_HOST_DEVICE constexpr bool ok() const { return status == IoStatus::ok; }
};

/// The enumerator's name, such as "end_of_file" or "io_uring".
const char* to_string(IoStatus status) noexcept;
const char* to_string(IoRoute route) noexcept;

/// One sentence with the cause and, where there is one, the remedy.
const char* describe(IoStatus status) noexcept;

}  // namespace wv
