// Counts of packets by flow, which any number of threads keep at once.
#pragma once

#include <cstdint>

#include "warpverbs/detail/ordering.hpp"
#include "warpverbs/packet_headers.hpp"

namespace wv::cli {

struct Traffic {
  detail::Word packets = 0;
  detail::Word bytes = 0;

  WV_HOST_DEVICE void add_shared(const Traffic& more) {
    if (more.packets == 0) return;
    detail::add_to(&packets, more.packets);
    detail::add_to(&bytes, more.bytes);
  }
};

/// One direction between two addresses and ports.
struct FlowKey {
  static constexpr int kWords = 10;
  static constexpr int kSource = 0, kDestination = 4, kPorts = 8, kProtocol = 9;

  WV_HOST_DEVICE static FlowKey of(const Packet& packet, const PacketHeaders& headers) {
    FlowKey key{};
    WV_UNROLL
    for (std::uint32_t i = 0; i < 4; ++i) {
      if (4 * i >= headers.address_size()) continue;
      key.words[kSource + i] = load_be32(packet.data + headers.source_offset + 4 * i);
      key.words[kDestination + i] = load_be32(packet.data + headers.destination_offset + 4 * i);
    }
    key.words[kPorts] = std::uint32_t{headers.source_port} << 16 | headers.destination_port;
    key.words[kProtocol] = std::uint32_t{headers.ip_version} << 8 | headers.ip_protocol;
    return key;
  }

  WV_HOST_DEVICE bool equals(const FlowKey& other) const {
    std::uint32_t difference = 0;
    for (int i = 0; i < kWords; ++i) difference |= words[i] ^ other.words[i];
    return difference == 0;
  }

  WV_HOST_DEVICE detail::Word hash(detail::Word seed) const {
    for (const std::uint32_t word : words) {
      seed = (seed ^ word) * 0x9e3779b97f4a7c15;
      seed ^= seed >> 32;
    }
    return seed;
  }

  std::uint32_t words[kWords];
};

struct Flow {
  FlowKey key;
  Traffic traffic;
};

/// Flows lie in order of discovery, and an open hash table holds their positions.
struct FlowTable {
  /// Null if the flow is new and the table is full.
  WV_HOST_DEVICE Flow* find(const FlowKey& key) const {
    using namespace detail;
    const Word start = key.hash(seed);
    for (Word probe = 0; probe <= mask; ++probe) {
      Word* slot = &slots[(start + probe) & mask];
      Word found = acquire(slot);
      if (found == kEmpty) {
        // A flow is counted after its slot is taken, so a second look shows any that got room.
        const bool is_full = acquire(count) >= capacity;
        if (is_full && acquire(slot) == kEmpty) return nullptr;
        if (!is_full && swap_if(slot, kEmpty, kFilling) == kEmpty) return insert(slot, key);
        found = kFilling;
      }
      if (found == kFilling) found = await_filled(slot);
      if (found >= kFirst && flows[found - kFirst].key.equals(key)) return &flows[found - kFirst];
      if (found == kFilling) break;
    }
    return nullptr;
  }

  detail::Word* slots = nullptr;
  Flow* flows = nullptr;
  detail::Word* count = nullptr;  ///< It may pass `capacity`.
  detail::Word mask = 0;
  detail::Word capacity = 0;
  detail::Word seed = 0;  ///< Random, so that traffic cannot be made to collide.

 private:
  static constexpr detail::Word kEmpty = 0, kFilling = 1, kUnused = 2, kFirst = 3;
  static constexpr detail::Word kLongestFill = 10'000'000'000;  ///< Nanoseconds.

  WV_HOST_DEVICE Flow* insert(detail::Word* slot, const FlowKey& key) const {
    detail::release_to_gpu();
    const detail::Word index = detail::add_to(count, 1);
    if (index < capacity) flows[index].key = key;
    detail::release_to_gpu();
    detail::publish(slot, index < capacity ? kFirst + index : kUnused);
    return index < capacity ? &flows[index] : nullptr;
  }

  WV_HOST_DEVICE static detail::Word await_filled(const detail::Word* slot) {
    const detail::Word deadline = detail::nanoseconds_now() + kLongestFill;
    for (;; detail::pause_for(64)) {
      const detail::Word found = detail::acquire(slot);
      if (found != kFilling || detail::nanoseconds_now() > deadline) return found;
    }
  }
};

}  // namespace wv::cli
