// Work requests and their completions.
#pragma once

#include <cstdint>
#include <span>

#include "base/ring.hpp"
#include "warpverbs/status.hpp"

namespace wv::transport {

struct Segment {
  std::uint64_t address = 0;
  std::uint32_t size = 0;
  std::uint32_t key = 0;
};

/// The local side of a request. The poster keeps the list alive until the request completes.
struct Buffers {
  std::span<const Segment> segments;  ///< At most `kMaxSegments`.
  bool is_inline = false;             ///< Host bytes that the poster holds; no key is checked.

  std::uint64_t size() const {
    std::uint64_t total = 0;
    for (const Segment& segment : segments) total += segment.size;
    return total;
  }
};

enum class Verb : std::uint8_t { send, write, read, fetch_add, compare_swap };

struct SendRequest {
  std::uint64_t id = 0;
  Verb verb = Verb::write;
  bool signalled = true;  ///< Otherwise it leaves a completion only if it fails.
  bool fence = false;
  bool has_immediate = false;
  /// A plain write goes as single-packet writes, which are all one size and so batch well. The
  /// responder can then no longer refuse it whole: the poster must know that it is in bounds.
  bool split = false;
  Status refusal = Status::ok;  ///< Otherwise the request only fails, in its turn, with this.
  std::uint32_t immediate = 0;
  Buffers local{};  ///< For an atomic, 8 bytes or none.
  std::uint64_t remote_address = 0;
  std::uint32_t remote_key = 0;
  std::uint64_t operand = 0;
  std::uint64_t compare = 0;
};

struct ReceiveRequest {
  std::uint64_t id = 0;
  Buffers local{};
};

struct Completion {
  std::uint64_t id = 0;
  Status status = Status::ok;
  bool is_receive = false;
  bool has_immediate = false;
  bool was_write = false;
  std::uint32_t immediate = 0;
  std::uint32_t size = 0;
};

class CompletionQueue {
 public:
  explicit CompletionQueue(std::size_t capacity) : entries_(capacity) {}

  /// A full queue loses the completion and stays overflowed, which fails its queue pairs.
  void push(const Completion& completion) {
    overflowed_ = overflowed_ || entries_.room() == 0;
    if (!overflowed_) entries_.push(completion);
  }

  bool poll(Completion& completion) {
    if (entries_.empty()) return false;
    completion = entries_.front();
    entries_.pop();
    return true;
  }

  bool overflowed() const { return overflowed_; }

 private:
  base::Ring<Completion> entries_;
  bool overflowed_ = false;
};

}  // namespace wv::transport
