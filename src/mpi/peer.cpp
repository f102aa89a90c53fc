#include "mpi/peer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "mpi/schedule.hpp"
#include "mpi/shape.hpp"

namespace wv::mpi {
namespace {

using Kind = Record::Kind;

/// Sending and receiving take turns, and the NIC works on one part while the next is copied.
constexpr std::size_t kBytesPerTurn = 128U << 10;

/// What an early message costs its receiver.
constexpr std::uint64_t charge_for(std::uint32_t size) { return size + 128; }

Record record_of(Kind kind, const Key& key, std::uint32_t size = 0, std::uint32_t offset = 0) {
  return {key.context, key.number, key.tag, size, offset, 0, kind};
}

}  // namespace

void Peer::begin(Transfer& transfer) {
  drop_withdrawn_sends();
  if (transfer.role == Transfer::Role::send) return sends_.push_back(&transfer);
  const auto entry = matches_.try_emplace(transfer.key).first;
  entry->second.receive = &transfer;
  ++receives_;
  meet(entry);
}

void Peer::withdraw(const Transfer& transfer) {
  if (transfer.role == Transfer::Role::send) {
    withdrawn_sends_.insert(&transfer);
    offers_.erase(transfer.key);
    if (!link_.failure()) notices_.push_back(record_of(Kind::abort, transfer.key));
    return;
  }
  if (transfer.stranded_since.load() != kNever) return;  // Its message has come and gone.
  const auto entry = matches_.try_emplace(transfer.key).first;
  Match& match = entry->second;
  match.withdrawn = true;
  if (std::exchange(match.receive, nullptr) == nullptr) return meet(entry);
  --receives_;
}

void Peer::drop_withdrawn_sends() {
  if (withdrawn_sends_.empty()) return;
  std::erase_if(sends_, [&](const Transfer* send) { return withdrawn_sends_.contains(send); });
  withdrawn_sends_ = Sends();
}

/// Called when the first or the second of a receive and its message has come.
void Peer::meet(Matches::iterator entry) {
  Match& match = entry->second;
  if (match.announced && match.is_wanted() && !match.aborted) {
    if (match.offered) notices_.push_back(record_of(Kind::accept, entry->first));
    if (Transfer* receive = match.receive) {
      receive->message_size = match.size;
      receive->schedule->place(*receive, 0, std::exchange(match.early, {}));
    }
  }
  end_if_whole(entry);
}

void Peer::end_if_whole(Matches::iterator entry) {
  const Match& match = entry->second;
  if (!match.is_wanted() || !(match.aborted || (match.announced && match.arrived == match.size))) {
    return;
  }
  if (match.announced && !match.offered) link_.refund(charge_for(match.size));
  if (Transfer* receive = match.receive) {
    --receives_;
    if (match.aborted) {
      receive->schedule->end(
          *receive, failure_of(fmt::format("rank {} could not send, since its queue had failed; "
                                           "see that rank's error",
                                           rank_)));
    } else {
      receive->schedule->arrive(*receive);
    }
  }
  matches_.erase(entry);
}

void Peer::take(const Record& record) {
  if (record.kind == Kind::accept) {
    if (auto offer = offers_.extract(record.key())) sends_.push_back(offer.mapped());
    return;
  }
  const auto entry = matches_.try_emplace(record.key()).first;
  Match& match = entry->second;
  if (record.kind == Kind::message || record.kind == Kind::offer) {
    match.announced = true;
    match.offered = record.kind == Kind::offer;
    match.size = record.message_size;
    if (record.length == 0) return meet(entry);
    if (match.receive != nullptr) match.receive->message_size = match.size;
  }
  match.aborted |= record.kind == Kind::abort;
  const std::span payload(reinterpret_cast<const std::byte*>(&record + 1), record.length);
  if (match.receive != nullptr) {
    match.receive->schedule->place(*match.receive, match.arrived, payload);
  } else if (!match.withdrawn) {
    match.early.insert(match.early.end(), payload.begin(), payload.end());
  }
  match.arrived += record.length;
  end_if_whole(entry);
}

/// Appends one record of the first send.
void Peer::send_part(Transfer& send) {
  const std::uint32_t size = send.memory.size;
  Kind kind = Kind::more;
  if (!std::exchange(send.announced, true)) {
    if (size > kMostEagerSize || charged_ - link_.refunded_by_peer() > kMostEarlyBytes) {
      link_.append(record_of(Kind::offer, send.key, size));
      sends_.pop_front();
      // The receive of an empty message ends with the offer, and nothing may follow that.
      offers_.emplace(send.key, &send);
      return;
    }
    charged_ += charge_for(size);
    kind = Kind::message;
  }
  if (kind == Kind::message || size != 0) {
    const std::span<std::byte> payload =
        link_.append(record_of(kind, send.key, size, send.sent), size - send.sent);
    gather(payload, send.memory, send.sent);
    send.sent += static_cast<std::uint32_t>(payload.size());
  }
  send.schedule->note_progress();
  if (send.sent != size) return;
  sends_.pop_front();
  send.schedule->end(send, nullptr);
}

bool Peer::send_some() {
  std::size_t bytes = 0;
  for (; !notices_.empty() && link_.has_room(); notices_.pop_front()) {
    link_.append(notices_.front());
    bytes += sizeof(Record);
  }
  while (!sends_.empty() && bytes < kBytesPerTurn && link_.has_room()) {
    Transfer& send = *sends_.front();
    bytes += sizeof(Record) + std::min(send.memory.size - send.sent, Record::kMostPayload);
    send_part(send);
  }
  return bytes != 0;
}

void Peer::fail_all(const FailurePointer& failure) {
  for (Transfer* send : std::exchange(sends_, {})) send->schedule->end(*send, failure);
  for (const auto& [key, send] : std::exchange(offers_, {})) send->schedule->end(*send, failure);
  // Messages that arrived whole can still be received.
  std::erase_if(matches_, [&](const auto& entry) {
    Transfer* receive = entry.second.receive;
    if (receive != nullptr) receive->schedule->end(*receive, failure);
    return entry.second.is_wanted();
  });
  receives_ = 0;
}

bool Peer::advance(bool watch) {
  drop_withdrawn_sends();
  const FailurePointer& failure = link_.failure();
  bool moved = !failure && send_some();
  if (moved) link_.flush();
  std::size_t bytes = 0;
  for (const Record* record = nullptr;
       (failure || bytes < kBytesPerTurn) && (record = link_.take()) != nullptr;) {
    bytes += sizeof(Record) + record->length;
    take(*record);
  }
  moved |= bytes != 0;
  const bool awaited = receives_ != 0 || !sends_.empty() || !offers_.empty();
  if (failure) {
    if (awaited) fail_all(failure);
    return moved || awaited;
  }
  moved |= link_.flush();
  if (watch && awaited && !moved) link_.watch();
  return moved;
}

}  // namespace wv::mpi
