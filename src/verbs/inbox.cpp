#include "verbs/inbox.hpp"

#include <endian.h>

#include <algorithm>

namespace wv::verbs {
namespace {

/// A request that the device refuses can use up a receive.
Status failure_of_receive(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_LOC_LEN_ERR:
    case IBV_WC_REM_INV_REQ_ERR:  // Soft-RoCE's word for it.
    case IBV_WC_LOC_QP_OP_ERR:    // And its word for any buffer that it cannot fill.
      return Status::receive_too_small;
    case IBV_WC_LOC_ACCESS_ERR:
    case IBV_WC_REM_ACCESS_ERR:
      return Status::refused_request;
    default:
      return status_of(status);
  }
}

}  // namespace

Inbox::Inbox(const Parts& parts, std::uint32_t capacity, transport::CompletionQueue& staged)
    : parts_(parts), staged_(staged), entries_(capacity) {}

Gather Inbox::buffers_of(std::uint64_t index) const {
  return parts_.regions.gather(entries_[index].request.local, parts_.domain, Access::local_write);
}

void Inbox::on_completion(const ibv_wc& completion) {
  if (failure_ != Status::ok) return;
  failure_ = failure_of_receive(completion.status);
  if (failure_ == Status::receive_too_small && buffers_of(arrived_).denied) {
    failure_ = Status::local_access_error;
  }
  if (failure_ != Status::ok) return;
  const bool has_immediate = (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
  Entry& entry = entries_[arrived_++];
  entry.completion = {.id = entry.request.id,
                      .is_receive = true,
                      .has_immediate = has_immediate,
                      .was_write = completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM,
                      .immediate = has_immediate ? be32toh(completion.imm_data) : 0,
                      .size = completion.byte_len};
  bytes_ += completion.byte_len;
}

std::uint64_t Inbox::native_messages() const {
  return std::clamp(parts_.tunnel.peer().native_messages, arrived_, native_);
}

void Inbox::hand_over() {
  if (parts_.tunnel.peer().stages_messages == 0) return;
  for (handed_over_ = std::max(handed_over_, native_messages()); handed_over_ != posted_;) {
    parts_.software.post_receive(entries_[handed_over_++].request);
  }
}

bool Inbox::offer() {
  const Control& peer = parts_.tunnel.peer();
  if (peer.stages_messages != 0) return false;
  const std::uint64_t before = native_;
  while (!stages_ && failure_ == Status::ok && native_ != posted_ &&
         native_ - arrived_ < kMostPosted) {
    const Gather buffers = buffers_of(native_);
    // The software transport also refuses a bad buffer, when its turn comes.
    stages_ = buffers.staged || buffers.denied;
    if (stages_) break;
    if (!parts_.native.post_receive(Work::receive, native_++, buffers.segments())) {
      failure_ = Status::device_error;
    }
  }
  if (peer.wants_receives != 0) {
    Control& own = parts_.tunnel.own();
    own.receives = native_;
    own.stages_receives = stages_ ? 1 : 0;
    own.receives_into = parts_.native.site().domain.gpu;
  }
  return native_ != before;
}

/// A receive's completion also stands for the writes before it, wherever those went.
bool Inbox::deliver() {
  bool any = false;
  for (; busy() && parts_.loopback.visible(flushed_, delivered_ + 1, arrived_); any = true) {
    parts_.completions.push(entries_[delivered_++].completion);
  }
  if (delivered_ != native_messages()) return any;
  for (transport::Completion completion; staged_.poll(completion); any = true) {
    parts_.completions.push(completion);
  }
  return any;
}

bool Inbox::advance() {
  hand_over();
  const bool offered = offer();
  return deliver() || offered;
}

}  // namespace wv::verbs
