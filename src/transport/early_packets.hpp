// Copies of packets that came before their turn.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/ring.hpp"
#include "transport/attributes.hpp"
#include "wire/packet.hpp"

namespace wv::transport {

/// Buffers that the queue pairs of one thread share. Memory is touched only as it is needed.
class PacketPool {
 public:
  /// Enough for one queue pair to hold the largest window.
  static constexpr std::uint32_t kUsualSize = kMaxWindow / 2 * 3;

  explicit PacketPool(std::uint32_t packets = kUsualSize) : buffers_(packets), size_(packets) {}

  std::uint32_t in_use() const { return in_use_; }

 private:
  friend class EarlyPackets;

  struct Buffer {
    wire::Packet packet;
    std::uint32_t rail;
    Buffer* next_free;
    std::array<std::byte, wire::kMaxMtu> bytes;
  };

  /// Null if the taker, which has `held` already, would leave the others too few.
  Buffer* take(std::uint32_t held);
  void give_back(Buffer* buffer);

  base::Slots<Buffer> buffers_;
  std::uint32_t size_;
  std::uint32_t touched_ = 0;
  std::uint32_t in_use_ = 0;
  Buffer* free_ = nullptr;
};

/// The packets of one direction that wait for an earlier one, by sequence number.
class EarlyPackets {
 public:
  EarlyPackets() = default;
  EarlyPackets(const EarlyPackets&) = delete;
  EarlyPackets& operator=(const EarlyPackets&) = delete;
  ~EarlyPackets() { clear(); }

  bool empty() const { return count_ == 0; }
  bool has(wire::Psn psn) const;

  /// Keeps a copy of a packet that is ahead of `expected`, unless it has one. False if it cannot.
  bool keep(PacketPool& pool, wire::Psn expected, const wire::Packet& packet, std::uint32_t rail);

  /// Forgets all before `expected`. If that one is here, passes it and its rail to `use`, forgets
  /// it too, and returns true.
  template <class Use>
  bool take(wire::Psn expected, Use use) {
    forget_before(expected);
    if (!has(expected)) return false;
    use(slot(expected)->packet, slot(expected)->rail);
    forget_before(expected + 1);
    return true;
  }

  void clear() { forget_before(first_ + kMaxWindow); }

 private:
  PacketPool::Buffer*& slot(wire::Psn psn) { return slots_[psn.value()]; }
  void forget_before(wire::Psn psn);

  base::Slots<PacketPool::Buffer*> slots_{kMaxWindow};  ///< Unset until there is a pool.
  PacketPool* pool_ = nullptr;
  wire::Psn first_;  ///< Those held lie within a window from here.
  std::uint32_t count_ = 0;
};

}  // namespace wv::transport
