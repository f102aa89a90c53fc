#pragma once

#include <cstdint>

#include "base/ring.hpp"
#include "transport/work.hpp"

namespace wv::transport {

/// Posted receives. A message takes one when it starts, and it completes when the data is placed.
class ReceiveQueue {
 public:
  ReceiveQueue(std::uint32_t capacity, CompletionQueue& completions)
      : requests_(capacity), completions_(completions) {}

  std::size_t room() const { return requests_.room(); }
  void push(const ReceiveRequest& request) { requests_.push(request); }

  /// The receive for the message that is arriving, or null if none is posted.
  const ReceiveRequest* current() const {
    return filled_ < requests_.size() ? &requests_[filled_] : nullptr;
  }
  /// The last packet for `current` has been taken.
  void fill() { ++filled_; }

  /// Completes the oldest receive.
  void complete(Completion completion) {
    completion.id = requests_.front().id;
    completion.is_receive = true;
    completions_.push(completion);
    requests_.pop();
    if (filled_ != 0) --filled_;
  }

  /// Completes everything with an error: the first with `status`, the rest as flushed.
  void flush(Status status) {
    for (; !requests_.empty(); status = Status::flushed) complete({.status = status});
  }

 private:
  base::Ring<ReceiveRequest> requests_;
  CompletionQueue& completions_;
  std::size_t filled_ = 0;
};

}  // namespace wv::transport
