#include "storage/host_queue.hpp"

namespace wv::storage {

HostQueue::HostQueue(std::uint32_t depth, Duration timeout)
    : timeout_(timeout), slots_(depth), responses_(depth + 1), receives_(depth + 1) {
  for (std::uint32_t id = depth; id-- > 0;) free_.push_back(static_cast<std::uint16_t>(id));
}

void HostQueue::run(std::span<Exchange> exchanges) {
  Caller caller;
  std::unique_lock lock(mutex_);
  for (Exchange& exchange : exchanges) {
    exchange.delivery = IoStatus::target_lost;
    if (!ended_) waiting_.push_back({&exchange, &caller});
  }
  if (ended_) return;
  load_ += caller.left = exchanges.size();
  has_waiting_ = true;
  lock.unlock();
  ring();
  lock.lock();
  caller.done.wait(lock, [&] { return caller.left == 0; });
}

void HostQueue::finish(const Call& call, IoStatus delivery) {
  const std::lock_guard lock(mutex_);
  call.exchange->delivery = delivery;
  --load_;
  if (--call.caller->left == 0) call.caller->done.notify_one();
}

void HostQueue::start(Channel& channel) {
  responses_key_ = channel.regions().add({reinterpret_cast<std::uint64_t>(responses_.data()),
                                          std::span(responses_).size_bytes(), Access::local_write});
  for (std::size_t i = 0; i < responses_.size(); ++i) offer_receive(channel, i);
}

void HostQueue::offer_receive(Channel& channel, std::size_t index) {
  receives_[index] = {reinterpret_cast<std::uint64_t>(&responses_[index]), sizeof(nvme::Response),
                      responses_key_};
  channel.post(transport::ReceiveRequest{index, {{&receives_[index], 1}}});
}

void HostQueue::send(Channel& channel, const Call& call, Time now) {
  namespace field = nvme::command;
  const std::uint16_t id = free_.back();
  free_.pop_back();
  Slot& slot = slots_[id] = {call, true, 0, now + timeout_, call.exchange->command, {}};
  deadline_ = std::min(deadline_, slot.deadline);
  const std::span<std::byte> data = call.exchange->data;
  if (!data.empty()) {
    // Addresses count from zero, so the target learns nothing of this process's.
    slot.key = channel.regions().add(
        {.address = reinterpret_cast<std::uint64_t>(data.data()),
         .size = data.size(),
         .access = call.exchange->sends_data ? Access::remote_read : Access::remote_write,
         .iova = 0});
  }
  field::kFlags.set(slot.command, field::kUsesDescriptors);
  field::kId.set(slot.command, id);
  field::kLength.set(slot.command, data.size());
  field::kKey.set(slot.command, slot.key);
  field::kDescriptorType.set(slot.command, field::kKeyed);
  slot.segment = {reinterpret_cast<std::uint64_t>(slot.command.data()), sizeof slot.command};
  channel.post(transport::SendRequest{
      .id = id, .verb = transport::Verb::send, .local = {{&slot.segment, 1}, true}});
}

bool HostQueue::advance(Channel& channel, Time now) {
  if (now >= deadline_) {
    deadline_ = kNever;
    for (const Slot& slot : slots_) {
      if (slot.call.exchange != nullptr) deadline_ = std::min(deadline_, slot.deadline);
    }
    if (now >= deadline_) channel.fail(Status::timeout);
  }
  if (!has_waiting_ || free_.empty()) return false;
  const std::lock_guard lock(mutex_);
  for (; !waiting_.empty() && !free_.empty(); waiting_.pop_front()) {
    send(channel, waiting_.front(), now);
  }
  has_waiting_ = !waiting_.empty();
  return true;
}

void HostQueue::complete(Channel& channel, const transport::Completion& completion) {
  namespace field = nvme::response;
  auto id = static_cast<std::uint16_t>(completion.id);
  if (completion.is_receive) {
    const nvme::Response& response = responses_[completion.id];
    id = field::kId(response);
    if (completion.size != sizeof response || completion.was_write || id >= slots_.size() ||
        slots_[id].call.exchange == nullptr) {
      return channel.fail(Status::bad_response);
    }
    const Call call = std::exchange(slots_[id].call, {});
    channel.regions().remove(slots_[id].key);
    call.exchange->status = field::kStatus(response) >> 1 & field::kStatusMask;
    call.exchange->result = field::kResult(response);
    finish(call, IoStatus::ok);
    offer_receive(channel, completion.id);
  } else {
    slots_[id].sending = false;
  }
  if (slots_[id].sending || slots_[id].call.exchange != nullptr) return;
  free_.push_back(id);
  if (has_waiting_) ring();
}

void HostQueue::end(Status cause) {
  std::unique_lock lock(mutex_);
  ended_ = true;
  const std::deque<Call> waiting = std::exchange(waiting_, {});
  lock.unlock();
  const IoStatus delivery = cause == Status::timeout ? IoStatus::timeout : IoStatus::target_lost;
  for (const Call& call : waiting) finish(call, delivery);
  for (Slot& slot : slots_) {
    if (slot.call.exchange != nullptr) finish(std::exchange(slot.call, {}), delivery);
  }
}

}  // namespace wv::storage
