#pragma once

#include <cstdint>

#include "base/ring.hpp"
#include "transport/context.hpp"
#include "transport/work.hpp"

namespace wv::transport {

/// A packet's place in the stream of requests. Unlike its sequence number it never wraps, so any
/// number of the longest messages can be queued.
using Position = std::uint64_t;

struct Work {
  SendRequest request;
  Position first = 0;
  std::uint32_t packets = 0;  ///< Rule: a read takes one sequence number for each response packet.
  std::uint32_t size = 0;
  std::uint64_t after = 0;  ///< A fence: this many requests must have completed.
  memory::JobId job = 0;    ///< The last job that places its response.
  Status error = Status::ok;
  bool fetches = false;  ///< Its payload comes from GPU memory.

  Position end() const { return first + packets; }
  bool awaits_data() const { return request.verb != Verb::send && request.verb != Verb::write; }
};

/// A request, by its number from the first ever posted, and a packet within it.
struct Cursor {
  std::uint64_t index = 0;
  Position position = 0;
};

/// The requests that are posted and not yet complete.
class SendQueue {
 public:
  explicit SendQueue(std::uint32_t capacity) : works_(capacity), capacity_(capacity) {}

  std::uint32_t room() const { return capacity_ - static_cast<std::uint32_t>(tail_ - head_); }
  bool empty() const { return head_ == tail_; }
  std::uint64_t head() const { return head_; }
  std::uint64_t tail() const { return tail_; }
  Work& operator[](std::uint64_t index) { return works_[index]; }
  const Work& operator[](std::uint64_t index) const { return works_[index]; }

  /// Needs `room`. A request that is bad is queued all the same, and fails in its turn.
  void push(const Context& context, const SendRequest& request);
  void pop() { ++head_; }

 private:
  base::Slots<Work> works_;
  std::uint32_t capacity_;
  std::uint64_t head_ = 0;
  std::uint64_t tail_ = 0;
  Position end_ = 0;
  std::uint64_t reads_end_ = 0;  ///< One past the latest read or atomic.
};

}  // namespace wv::transport
