#pragma once

#include <cstdint>

#include "base/ring.hpp"
#include "transport/events.hpp"
#include "transport/shared_receive_queue.hpp"
#include "transport/work.hpp"

namespace wv::transport {

/// Posted receives. A message takes one when it starts, and it completes when the data is placed.
/// With a shared queue behind it, it holds just the receives that its messages have taken.
class ReceiveQueue {
 public:
  ReceiveQueue(std::uint32_t capacity, CompletionQueue& completions, SharedReceiveQueue* shared,
               Events& events);

  bool is_shared() const { return shared_ != nullptr; }
  std::size_t room() const { return requests_.room(); }
  void push(const ReceiveRequest& request) { requests_.push(request); }

  /// The receive for the message that is arriving, or null if none is posted.
  const ReceiveRequest* current() {
    return filled_ < requests_.size() ? &requests_[filled_] : take_shared();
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
  /// More than one is held only while the GPU places their data.
  static constexpr std::uint32_t kMostTaken = 1024;
  const ReceiveRequest* take_shared();

  base::Ring<ReceiveRequest> requests_;
  CompletionQueue& completions_;
  std::size_t filled_ = 0;
  SharedReceiveQueue* shared_;
  Events& events_;
  base::Slots<TakenReceive> taken_;
  std::uint64_t taken_end_ = 0;
};

}  // namespace wv::transport
