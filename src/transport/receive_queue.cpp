#include "transport/receive_queue.hpp"

namespace wv::transport {

ReceiveQueue::ReceiveQueue(std::uint32_t capacity, CompletionQueue& completions,
                           SharedReceiveQueue* shared, Events& events)
    : requests_(shared == nullptr ? capacity : kMostTaken),
      completions_(completions),
      shared_(shared),
      events_(events),
      taken_(shared == nullptr ? 1 : kMostTaken) {}

const ReceiveRequest* ReceiveQueue::take_shared() {
  if (shared_ == nullptr || requests_.room() == 0) return nullptr;
  if (requests_.empty()) taken_end_ = 0;
  TakenReceive& receive = taken_[taken_end_];
  const SharedReceiveQueue::Taken taken = shared_->take(receive);
  if (taken == SharedReceiveQueue::Taken::nothing) return nullptr;
  if (taken == SharedReceiveQueue::Taken::one_at_limit) events_.raise(Event::shared_limit);
  ++taken_end_;
  requests_.push({receive.id, {{receive.segments.data(), receive.count}}});
  return &requests_.back();
}

}  // namespace wv::transport
