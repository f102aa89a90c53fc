#include "storage/target_queue.hpp"

#include "base/fail.hpp"

namespace wv::storage {

TargetQueue::TargetQueue(Subsystem& subsystem, Exports& exports, std::uint16_t id)
    : exports_(exports),
      commands_(subsystem, id),
      memory_(map_pages(kBytes)),
      slots_(Channel::kReceives),
      awaiting_large_(Channel::kReceives) {
  if (!memory_) base::fail("there is no memory for its buffers");
  for (std::size_t i = 0; i < kLargeBuffers; ++i) {
    free_large_.push_back(memory_.get() + kSmallBytes + i * kTargetLargestTransfer);
  }
  from_disk_.reserve(slots_.size());
}

/// Neither region is open to the host.
void TargetQueue::start(Channel& channel) {
  slots_key_ = channel.regions().add({reinterpret_cast<std::uint64_t>(slots_.data()),
                                      std::span(slots_).size_bytes(), Access::local_write});
  memory_key_ = channel.regions().add(
      {reinterpret_cast<std::uint64_t>(memory_.get()), kBytes, Access::local_write});
  for (Slot& slot : slots_) offer_receive(channel, slot);
}

void TargetQueue::offer_receive(Channel& channel, Slot& slot) {
  slot.for_command = {reinterpret_cast<std::uint64_t>(&slot.command), sizeof slot.command,
                      slots_key_};
  channel.post(transport::ReceiveRequest{index_of(slot), {{&slot.for_command, 1}}});
}

void TargetQueue::complete(Channel& channel, const transport::Completion& completion) {
  Slot& slot = slots_[completion.id];
  if (!completion.is_receive) {
    return completion.verb == transport::Verb::read ? on_fetched(channel, slot)
                                                    : on_responded(channel, slot);
  }
  if (completion.size != sizeof slot.command || completion.was_write) {
    return channel.fail(Status::refused_request);
  }
  on_command(channel, slot);
}

void TargetQueue::on_command(Channel& channel, Slot& slot) {
  slot.data = memory_.get() + index_of(slot) * kLargestAdminTransfer;
  slot.action =
      commands_.decide(slot.command, CommandQueue::Scratch(slot.data, kLargestAdminTransfer));
  if (slot.action.size <= kLargestAdminTransfer) return begin(channel, slot);
  if (free_large_.empty()) return awaiting_large_.push(&slot);
  slot.data = free_large_.back();
  free_large_.pop_back();
  begin(channel, slot);
}

void TargetQueue::begin(Channel& channel, Slot& slot) {
  switch (slot.action.kind) {
    case Action::Kind::hold:
      return offer_receive(channel, slot);
    case Action::Kind::connect:
    case Action::Kind::write:
      return move_data(channel, slot, transport::Verb::read);
    case Action::Kind::read:
    case Action::Kind::flush:
      return go_to_disk(slot);
    case Action::Kind::send:
    case Action::Kind::respond:
      return respond(channel, slot);
  }
}

void TargetQueue::move_data(Channel& channel, Slot& slot, transport::Verb verb) {
  slot.for_data = {reinterpret_cast<std::uint64_t>(slot.data), slot.action.size, memory_key_};
  channel.post(transport::SendRequest{.id = index_of(slot),
                                      .verb = verb,
                                      .signalled = verb == transport::Verb::read,
                                      .split = true,
                                      .local = {{&slot.for_data, 1}},
                                      .remote_address = nvme::command::kAddress(slot.command),
                                      .remote_key = nvme::command::kKey(slot.command)});
}

void TargetQueue::on_fetched(Channel& channel, Slot& slot) {
  if (slot.action.kind == Action::Kind::write) return go_to_disk(slot);
  slot.action = commands_.connect(slot.command, std::span<const std::byte, nvme::connect::kSize>(
                                                    slot.data, nvme::connect::kSize));
  respond(channel, slot);
}

void TargetQueue::go_to_disk(Slot& slot) {
  exports_.post([self = shared_from_this(), &slot](Desk& desk) {
    // A host that has gone may have written these blocks again since, on another connection.
    if (self->ended_) return;
    slot.action.status = self->exports_.perform(desk, slot.action, slot.data);
    {
      const std::lock_guard lock(self->mutex_);
      self->from_disk_.push_back(&slot);
      self->has_news_ = true;
    }
    self->ring();
  });
}

bool TargetQueue::advance(Channel& channel, Time /*now*/) {
  if (!has_news_) return false;
  const std::lock_guard lock(mutex_);
  for (Slot* slot : from_disk_) respond(channel, *slot);
  from_disk_.clear();
  has_news_ = false;
  return true;
}

void TargetQueue::respond(Channel& channel, Slot& slot) {
  namespace field = nvme::command;
  const Action& action = slot.action;
  if (action.status == nvme::kSuccess &&
      (action.kind == Action::Kind::read || action.kind == Action::Kind::send)) {
    move_data(channel, slot, transport::Verb::write);
  }
  slot.response = commands_.respond(slot.command, action);
  slot.for_response = {reinterpret_cast<std::uint64_t>(&slot.response), sizeof slot.response,
                       slots_key_};
  channel.post(transport::SendRequest{
      .id = index_of(slot),
      .verb = transport::Verb::send,
      .invalidates = field::kDescriptorType(slot.command) == field::kKeyedToInvalidate,
      .immediate = field::kKey(slot.command),
      .local = {{&slot.for_response, 1}}});
}

void TargetQueue::on_responded(Channel& channel, Slot& slot) {
  offer_receive(channel, slot);
  if (slot.action.size <= kLargestAdminTransfer) return;
  if (awaiting_large_.empty()) return free_large_.push_back(slot.data);
  Slot& next = *awaiting_large_.front();
  awaiting_large_.pop();
  next.data = slot.data;
  begin(channel, next);
}

void TargetQueue::end(Status /*cause*/) {
  ended_ = true;
  commands_.disconnect();
}

}  // namespace wv::storage
