#pragma once

#include <cstdint>

#include "base/ring.hpp"
#include "transport/context.hpp"
#include "transport/work.hpp"

namespace wv::transport {

struct Work {
  /// In `after`, this keeps a request from starting while the send queue is drained.
  static constexpr std::uint64_t kHeld = std::uint64_t{1} << 63;

  SendRequest request;
  Position first = 0;
  std::uint32_t packets = 0;  ///< Rule: a read takes one sequence number for each response packet.
  std::uint32_t size = 0;
  std::uint64_t after = 0;          ///< A fence: this many requests must have completed.
  memory::JobId job = 0;            ///< The last job that places its response.
  const wire::Car* cars = nullptr;  ///< Of a train, for which `size` is that of each packet.
  /// The requester stops at any but `ok`. `pending` marks a request that sends nothing, which the
  /// completer carries out when its turn comes.
  Status error = Status::ok;
  bool fetches = false;  ///< Its payload comes from GPU memory.
  bool plain = true;     ///< Its packets need nothing from `Requester::adapt`.
  bool awaited = false;  ///< It is signalled after a long run that was not, so its poster waits.

  Position end() const { return first + packets; }
  bool awaits_data() const { return request.verb != Verb::send && request.verb != Verb::write; }
  bool held() const { return after >= kHeld; }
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
  /// The request that a packet belongs to, which must be in the queue.
  Work& holding(Position position);

  /// Needs `room`. A request that is bad is queued all the same, and fails in its turn.
  void push(const Context& context, const SendRequest& request);
  void push(const TrainRequest& train);
  void pop() { ++head_; }

  /// Holds the requests that have no packet before `sent`, or lets all go on.
  void hold_from(Position sent);
  void hold_last() { works_[tail_ - 1].after |= Work::kHeld; }
  void release();
  /// Fails, in their turn, the reads and atomics that are queued.
  void refuse_reads();
  /// Whether every request that is not held has completed.
  bool drained() const { return empty() || works_[head_].held(); }
  /// The next request starts at `position`. Needs `empty`.
  void restart_at(Position position) { end_ = position; }

 private:
  base::Slots<Work> works_;
  std::uint32_t capacity_;
  std::uint64_t head_ = 0;
  std::uint64_t tail_ = 0;
  Position end_ = 0;
  std::uint64_t signalled_end_ = 0;  ///< One past the latest signalled request.
  std::uint64_t reads_end_ = 0;      ///< One past the latest read or atomic.
};

}  // namespace wv::transport
