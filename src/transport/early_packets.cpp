#include "transport/early_packets.hpp"

#include <algorithm>
#include <utility>

namespace wv::transport {

PacketPool::Buffer* PacketPool::take(std::uint32_t held) {
  if (held >= 2 * (size_ - in_use_)) return nullptr;
  ++in_use_;
  return free_ != nullptr ? std::exchange(free_, free_->next_free) : &buffers_[touched_++];
}

void PacketPool::give_back(Buffer* buffer) {
  --in_use_;
  buffer->next_free = std::exchange(free_, buffer);
}

bool EarlyPackets::has(wire::Psn psn) const {
  return !empty() && static_cast<std::uint32_t>(psn - first_) < kMaxWindow &&
         slots_[psn.value()] != nullptr;
}

bool EarlyPackets::keep(PacketPool& pool, wire::Psn expected, const wire::Packet& packet,
                        std::uint32_t rail) {
  const wire::Psn psn = packet.headers.psn;
  if (static_cast<std::uint32_t>(psn - expected) >= kMaxWindow ||
      packet.payload.size() > wire::kMaxMtu) {
    return false;
  }
  if (std::exchange(pool_, &pool) == nullptr) std::fill_n(&slots_[0], kMaxWindow, nullptr);
  forget_before(expected);
  first_ = expected;
  if (slot(psn) != nullptr) return true;
  PacketPool::Buffer* buffer = pool.take(count_);
  if (buffer == nullptr) return false;
  std::ranges::copy(packet.payload, buffer->bytes.begin());
  buffer->packet = {packet.headers, {buffer->bytes.data(), packet.payload.size()}, packet.padding};
  buffer->rail = rail;
  slot(psn) = buffer;
  ++count_;
  return true;
}

void EarlyPackets::forget_before(wire::Psn psn) {
  for (; !empty() && psn - first_ > 0; first_ = first_ + 1) {
    if (slot(first_) == nullptr) continue;
    pool_->give_back(std::exchange(slot(first_), nullptr));
    --count_;
  }
}

}  // namespace wv::transport
