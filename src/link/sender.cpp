#include "link/sender.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/prefetch.hpp"
#include "wire/train.hpp"

namespace wv::link {
namespace {

// Up to this size a copy costs less than two more pieces for the kernel and a second CRC call.
constexpr std::size_t kLargestCopiedPayload = 1024;
constexpr std::size_t kPrefetchedAhead = 2048;  // Bytes of the payloads that are copied.
constexpr std::size_t kReclaimedAhead = 6;      // Packets of a batch that the courier last had.

// So many more full batches than others make a stream.
constexpr std::uint32_t kStreamBatches = 16;

}  // namespace

Sender::Sender(bool batching, NicCounters& counters, Capture* capture)
    : counters_(counters),
      batches_(std::make_unique_for_overwrite<Batches>()),
      open_(batches_->data()),
      transmitter_(batching, capture) {}

void Sender::hire_courier(std::uint32_t most_busy) {
  courier_ = std::make_unique<Courier>(transmitter_, *batches_, most_busy);
}

bool Sender::has_room(std::size_t size) const {
  return open_->count < kMaxBatchPackets && batch_size_ + size <= Batch::kMaxBytes;
}

bool Sender::send(const Route& route, const wire::Headers& headers,
                  std::span<const std::byte> payload, wire::PacketSink::Payload kind) {
  const std::size_t size = wire::packet_size(headers.opcode, payload.size());
  if (size > wire::kMaxPacketSize) [[unlikely]] {
    ++counters_.send_errors;
    error_ = EMSGSIZE;
    return false;
  }
  if (open_->count != 0 &&
      (ended_ || size > open_->segment_size || !has_room(size) || route != open_->route)) {
    flush();
  }
  if (open_->count == 0) {
    open_->route = route;
    open_->segment_size = size;
  }
  append(wire::encode_headers(headers, payload.size(), room()), payload,
         payload.size() <= kLargestCopiedPayload || kind == wire::PacketSink::Payload::fleeting);
  ended_ = size < open_->segment_size;
  return !has_room(open_->segment_size);
}

wire::PacketSink::Taken Sender::send_train(const Route& route, const wire::Headers& first,
                                           std::span<const wire::Car> cars) {
  const std::size_t size = first.length;
  const bool copied = size <= kLargestCopiedPayload;
  // Payloads that a kernel wrote are in no cache of this core.
  const std::size_t ahead = copied ? kPrefetchedAhead / std::max<std::size_t>(size, 128) : 0;
  const auto fetch = [&](std::size_t index) {
    if (copied && index < cars.size()) prefetch({cars[index].payload, size}, 0, size);
  };
  for (std::size_t index = 1; index <= ahead; ++index) fetch(index);

  wire::Headers headers = first;
  headers.address = cars.front().address;
  wire::PacketSink::Taken taken{
      1, send(route, headers, {cars.front().payload, size}, wire::PacketSink::Payload::stable)};
  if (ended_ || open_->count == 0) return taken;
  const wire::TrainHeaders shared(open_->entries[open_->count - 1].head.data());
  for (; taken.packets < cars.size() && !taken.filled_batch; ++taken.packets) {
    fetch(taken.packets + ahead);
    const wire::Car& car = cars[taken.packets];
    shared.write(room().data(), first.psn + taken.packets, car.address);
    append(shared.size(), {car.payload, size}, copied);
    taken.filled_batch = !has_room(open_->segment_size);
  }
  return taken;
}

/// Completes the packet whose headers have been written at the start of the room.
[[gnu::always_inline]] inline void Sender::append(std::size_t head_size,
                                                  std::span<const std::byte> payload, bool copied) {
  const std::span<std::byte> to = room();
  const std::size_t padding = wire::padding_for(payload.size());
  std::size_t tail_size = padding + wire::kIcrcSize;
  batch_size_ += head_size + payload.size() + tail_size;
  if (lending_ && courier_->is_ready()) {
    const std::size_t size = head_size + (copied ? payload.size() : 0) + tail_size;
    reclaim(open_->count == 0 ? 0 : kReclaimedAhead, size);
  }
  if (copied) {
    if (!payload.empty()) std::memcpy(&to[head_size], payload.data(), payload.size());
    std::memset(&to[head_size + payload.size()], 0, wire::kIcrcSize);  // Covers any padding.
    head_size += payload.size() + padding;
    tail_size = wire::kIcrcSize;
    payload = {};
  } else {
    // The ICRC is computed when the batch is full, so the payload can travel from memory meanwhile.
    if (handed_ == collected_) prefetch(payload, 0, kPrefetchedFirst);
    std::memset(&to[head_size], 0, wire::kIcrcSize);
    borrows_ = true;
  }
  open_->entries[open_->count++] = {
      to.first(head_size), payload, to.subspan(head_size, tail_size), {}};
  buffer_used_ += head_size + tail_size;
}

/// The batch is in the cache of the courier's core, and stores would fetch it a line at a time.
/// This asks for the places of the packets from `nearest` ahead, each of which takes `size` bytes.
void Sender::reclaim(std::size_t nearest, std::size_t size) const {
  for (std::size_t ahead = nearest; ahead <= kReclaimedAhead; ++ahead) {
    const std::size_t index = open_->count + ahead;
    const std::size_t offset = buffer_used_ + ahead * size;
    if (index >= kMaxBatchPackets || offset + size > Batch::kMaxBytes) return;
    base::prefetch_to_write(open_->entries[index]);
    base::prefetch_to_write(open_->buffer[offset], size);
  }
}

bool Sender::suits_courier() {
  if (!lending_) return false;
  const bool full = !has_room(open_->segment_size);
  if (courier_->is_ready()) return full || courier_->sent() != handed_;
  streak_ = full ? streak_ + 1 : std::max(streak_, 1U) - 1;
  if (streak_ == kStreamBatches) {
    streak_ = 0;
    courier_->call();
  }
  return false;
}

void Sender::flush() {
  if (open_->count == 0) return;
  if (suits_courier()) {
    courier_->hand_over(++handed_);
    if (borrows_) borrowing_end_ = handed_;
    if (handed_ - collected_ == batches_->size()) collect(collected_ + 1);
    open_ = &(*batches_)[handed_ % batches_->size()];
  } else {
    settle();
    transmitter_.send(*open_);
    account(open_->outcome);
  }
  open_->count = batch_size_ = buffer_used_ = 0;
  borrows_ = false;
}

void Sender::collect(std::uint64_t end) {
  courier_->await(end);
  for (; collected_ != end; ++collected_)
    account((*batches_)[collected_ % batches_->size()].outcome);
}

void Sender::account(const Batch::Outcome& outcome) {
  counters_.send_calls += outcome.calls;
  counters_.packets_sent += outcome.sent;
  counters_.send_errors += outcome.refused;
  if (outcome.error != 0) error_ = outcome.error;
}

}  // namespace wv::link
