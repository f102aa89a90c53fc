#include "verbs/outbox.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "warpverbs/detail/copy.hpp"

namespace wv::verbs {
namespace {

using transport::SendRequest;
using transport::Verb;

constexpr std::size_t kInlineRoom = std::size_t{32} * kMaxDeviceInlineSize;

ibv_wr_opcode opcode_of(const SendRequest& request) {
  switch (request.verb) {
    case Verb::send:
      return request.has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    case Verb::read:
      return IBV_WR_RDMA_READ;
    case Verb::fetch_add:
      return IBV_WR_ATOMIC_FETCH_AND_ADD;
    case Verb::compare_swap:
      return IBV_WR_ATOMIC_CMP_AND_SWP;
    default:
      return request.has_immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
  }
}

std::span<const std::byte> inline_bytes(const SendRequest& request) {
  const transport::Segment& only = request.local.segments.front();
  return {detail::at_address(only.address), only.size};
}

}  // namespace

Outbox::Traits::Traits(const SendRequest& request, const Parts& parts)
    : is_atomic(request.verb == Verb::fetch_add || request.verb == Verb::compare_swap),
      is_message(request.verb == Verb::send || request.has_immediate),
      local(parts.regions.gather(
          request.local, parts.domain,
          is_atomic || request.verb == Verb::read ? Access::local_write : Access::none)),
      is_word(is_atomic || (request.verb == Verb::write && !is_message &&
                            memory::is_signal_word(request.remote_address, local.size))) {}

Outbox::Outbox(const Parts& parts, transport::CompletionQueue& staged)
    : parts_(parts),
      staged_completions_(staged),
      poster_(parts.native, Work::request, kInlineRoom) {}

void Outbox::start(const Address& peer, Duration timeout) {
  peer_is_ours_ = peer.is_warpverbs();
  peer_ = peer.extension().verbs;
  has_atomics_ = parts_.native.site().device.has_atomics() && (!peer_is_ours_ || peer_.has_atomics);
  timeout_ = timeout;
}

bool Outbox::must_stage(const SendRequest& request, const Traits& traits) const {
  const bool has_target =
      traits.is_atomic || (request.verb != Verb::send && traits.local.size != 0);
  if (peer_is_ours_ && has_target && home_of(request.remote_address) == Home::staged) return true;
  // Whatever the place of the result, atomics on host memory are all the NIC's, and those on GPU
  // memory all the GPU's. An add without a result gets there as a note.
  if (traits.is_atomic) {
    if (!peer_is_ours_ || home_of(request.remote_address) == Home::host) return !has_atomics_;
    return request.verb != Verb::fetch_add || traits.local.size != 0;
  }
  if (traits.local.staged || traits.local.size > parts_.native.site().device.port().max_message) {
    return true;
  }
  const Control& peer = parts_.tunnel.peer();
  return traits.is_message && (parts_.tunnel.own().stages_messages != 0 ||
                               (peer.stages_receives != 0 && messages_ == peer.receives));
}

bool Outbox::begin(Step& step) {
  if (placing_ && head_ != next_) return false;
  placing_ = false;
  Status& refusal = step.request.refusal;
  const Traits traits(step.request, parts_);
  const bool staged = must_stage(step.request, traits);
  if (refusal == Status::ok && traits.local.denied) refusal = Status::local_access_error;
  if (refusal == Status::ok && staged && !peer_is_ours_) refusal = Status::invalid_argument;
  if (refusal == Status::ok)
    return staged ? begin_staged(step, traits) : begin_direct(step, traits);
  step.way = Way::refused;
  placing_ = true;
  return true;
}

bool Outbox::begin_staged(Step& step, const Traits& traits) {
  if (last_way_ != Way::staged) {
    if (unflushed_ != Home::host && !post_note({}, false)) return false;
    if (head_ != next_ || has_notes()) return false;
  }
  SendRequest request = step.request;
  request.signalled = true;
  if (parts_.software.post_send(request) != Status::ok) return false;
  if (traits.is_message) {
    parts_.tunnel.own().stages_messages = 1;
    parts_.tunnel.own().native_messages = messages_;
  }
  step.way = Way::staged;
  step.number = ++staged_;
  return true;
}

/// A message is sent only once its receive is posted. The device would otherwise retry it where
/// nothing can take it back, although that receive may turn out to be staged.
bool Outbox::has_receive() {
  if (!peer_is_ours_) return true;
  parts_.tunnel.own().wants_receives = 1;
  const bool starved = messages_ >= parts_.tunnel.peer().receives;
  if (starved && !starved_) ++starvations_;
  starved_ = starved;
  return !starved;
}

bool Outbox::needs_flush_before(std::uint64_t word) const {
  return unflushed_ != Home::host && unflushed_word_ != word &&
         !(unflushed_ == Home::ordered_gpu && home_of(word) == Home::ordered_gpu);
}

void Outbox::note_written(Home home, std::uint64_t word) {
  if (home == Home::host || !peer_is_ours_) return;
  unflushed_word_ = unflushed_ == Home::host || unflushed_word_ == word ? word : 0;
  unflushed_ = home;
}

bool Outbox::begin_direct(Step& step, const Traits& traits) {
  const SendRequest& request = step.request;
  const std::uint64_t address = request.remote_address;
  if (last_way_ == Way::staged && head_ != next_) return false;
  if (traits.is_message && !has_receive()) return false;
  // The device lets a write or a send pass an atomic before it.
  const bool follows_all = traits.is_message || (traits.is_word && !traits.is_atomic);
  const bool fence = request.fence || (unfenced_atomic_ && follows_all);

  const bool flushes = traits.is_word && needs_flush_before(address);
  const bool sets = traits.is_word && request.local.is_inline;
  const bool adds = request.verb == Verb::fetch_add && traits.local.size == 0;
  const bool is_job = adds && peer_is_ours_ && home_of(address) != Home::host;
  if ((flushes || has_notes() || is_job) && (sets || adds)) {
    Note note{adds ? SignalAction::add : SignalAction::set, request.remote_key, address,
              request.operand};
    if (sets) std::memcpy(&note.value, inline_bytes(request).data(), sizeof note.value);
    if (!post_note(note, fence || unfenced_atomic_)) return false;
    step.way = Way::note;
    step.number = notes_;
    step.written = poster_.added();
    return true;
  }
  if (flushes && !post_note({}, false)) return false;
  // Only a plain write may pass a note, and only if it leaves the note's word alone.
  const bool passes = request.verb == Verb::write && !follows_all && !fence &&
                      (address >= noted_end_ || address + traits.local.size <= noted_begin_);
  if (has_notes() && !passes) return false;
  if (!poster_.has_room(request.local.is_inline ? traits.local.size : 0)) return false;
  post_native(step, traits, fence);
  return true;
}

bool Outbox::post_note(const Note& note, bool fence) {
  if (notes_ - parts_.tunnel.peer().notes_applied >= Note::kRing ||
      !poster_.has_room(sizeof(Note::Entry))) {
    return false;
  }
  if (!has_notes()) noted_begin_ = noted_end_ = note.address;
  noted_begin_ = std::min(noted_begin_, note.address);
  noted_end_ = std::max(noted_end_, note.address + 8);
  const Note::Entry entry = note.encode(notes_);
  ibv_send_wr request =
      remote_request(IBV_WR_RDMA_WRITE, peer_.notes_address + notes_++ % Note::kRing * sizeof entry,
                     peer_.notes_key);
  if (fence) request.send_flags = IBV_SEND_FENCE;
  unfenced_atomic_ &= !fence;
  poster_.add_copy(request, std::as_bytes(std::span(&entry, 1)));
  unflushed_ = Home::host;
  if (!note.is_job()) note_written(home_of(note.address), note.address);
  return true;
}

void Outbox::post_native(Step& step, const Traits& traits, bool fence) {
  const SendRequest& request = step.request;
  const Gather& local = traits.local;
  const std::uint64_t address = request.remote_address;
  ibv_send_wr native = remote_request(
      opcode_of(request), peer_is_ours_ ? untagged(address) : address, request.remote_key);
  native.imm_data = htobe32(request.immediate);
  if (fence) native.send_flags |= IBV_SEND_FENCE;
  // Another peer may keep a message waiting, and with it a completion that it shared.
  if (traits.is_message && !peer_is_ours_) native.send_flags |= IBV_SEND_SIGNALED;
  unfenced_atomic_ = traits.is_atomic || (unfenced_atomic_ && !fence);
  if (traits.is_message) ++messages_;

  if (traits.is_atomic) {
    const bool adds = request.verb == Verb::fetch_add;
    native.wr.atomic.compare_add = adds ? request.operand : request.compare;
    native.wr.atomic.swap = adds ? 0 : request.operand;
    const bool direct = local.count == 1 && !local.staged && local.list[0].addr % 8 == 0;
    const ibv_sge result = direct ? local.list[0] : poster_.lend(8);
    placing_ = !direct && local.size != 0;
    step.result = placing_ ? result.addr : 0;
    step.lands_on_gpu = direct && local.on_gpu;
    step.number = poster_.add(native, {&result, 1});
  } else if (request.local.is_inline) {
    step.number = poster_.add_copy(native, inline_bytes(request));
  } else {
    step.lands_on_gpu = request.verb == Verb::read && local.on_gpu;
    step.number = poster_.add(native, local.segments());
  }
  if (request.verb == Verb::read || (local.size == 0 && !traits.is_atomic)) return;
  if (!traits.is_atomic) bytes_ += local.size;
  note_written(request.verb == Verb::send ? parts_.tunnel.peer().receives_into : home_of(address),
               traits.is_word ? address : 0);
}

Status Outbox::place_result(Step& step) {
  const std::span<const transport::Segment> segments = step.request.local.segments;
  memory::JobQueue& jobs = parts_.jobs;
  if (jobs.attached() && !jobs.has_room(kMaxSegments, memory::Priority::response)) {
    return Status::pending;
  }
  const std::byte* from = detail::at_address(std::exchange(step.result, 0));
  for (const auto& [address, size, key] : segments) {
    const memory::Reach reach =
        parts_.regions.table().check(key, parts_.domain, address, size, Access::local_write);
    if (reach == memory::Reach::denied) return Status::local_access_error;
    if (reach == memory::Reach::gpu) {
      step.job = jobs.place(address, {from, size});
    } else {
      std::memcpy(detail::at_address(address), from, size);
    }
    from += size;
  }
  return Status::ok;
}

/// How the first step has ended, or `pending`.
Status Outbox::check(Step& step) {
  const Status native = poster_.failure() == Status::ok ? Status::pending : poster_.failure();
  if (step.way == Way::refused) return step.request.refusal;
  if (step.way == Way::staged)
    return step.number <= staged_completed_ ? Status::ok : Status::pending;
  if (step.way == Way::note) {
    const Control& peer = parts_.tunnel.peer();
    if (step.number <= peer.notes_applied) return Status::ok;
    if (peer.refused_note != 0) return Status::remote_access_error;
    return step.written <= poster_.completed() ? Status::pending : native;
  }
  if (step.number > poster_.completed()) return native;
  if (step.result != 0) {
    if (const Status status = place_result(step); status != Status::ok) return status;
  }
  const bool landed =
      !step.lands_on_gpu || parts_.loopback.visible(flushed_, step.number, poster_.completed());
  return landed && parts_.jobs.retired(step.job) ? Status::ok : Status::pending;
}

bool Outbox::retire(Time now) {
  for (transport::Completion completion; staged_completions_.poll(completion);) {
    if (completion.status == Status::ok) ++staged_completed_;
  }
  const std::uint64_t before = head_;
  for (; head_ != next_; ++head_) {
    Step& step = steps_[head_];
    const Status status = check(step);
    if (status != Status::ok && status != Status::pending) failure_ = status;
    if (status != Status::ok) break;
    if (step.request.signalled) parts_.completions.push({.id = step.request.id});
  }
  if (head_ == next_) failure_ = poster_.failure();  // Of a note that only asked for a flush.
  if (head_ != before) stalled_since_ = now;
  return head_ != before;
}

/// Whom to blame if the first step takes too long; `ok` if the device or the software transport
/// has a deadline of its own for it.
Status Outbox::if_stalled() const {
  if (empty()) return Status::ok;
  const Step& step = steps_[head_];
  if (head_ == next_ || step.way == Way::note) return Status::peer_slow;
  if (step.way != Way::native) return Status::ok;
  if (step.number <= poster_.completed()) return Status::gpu_stalled;
  return peer_is_ours_ ? Status::ok : Status::peer_slow;
}

bool Outbox::advance(Time now) {
  if (failure_ != Status::ok) return false;
  bool worked = retire(now);
  for (; failure_ == Status::ok && next_ != tail_ && begin(steps_[next_]); worked = true) {
    last_way_ = steps_[next_++].way;
  }
  worked |= poster_.ring();
  const Status blame = if_stalled();
  stalled_since_ = blame == Status::ok ? kNever : std::min(stalled_since_, now);
  if (failure_ == Status::ok && now >= deadline()) failure_ = blame;
  return worked;
}

Time Outbox::deadline() const {
  return stalled_since_ == kNever ? kNever : stalled_since_ + timeout_;
}

bool Outbox::was_refused_natively() const {
  return failure_ == Status::remote_access_error && poster_.failure() == failure_;
}

void Outbox::add_to(QueueCounters& counters) const {
  counters.bytes_sent += bytes_;
  counters.rnr_naks_received += starvations_;
  counters.staged_requests += staged_;
}

}  // namespace wv::verbs
