// The memory that a packet port shares with kernels and CPU threads.
//
// Rings are in pinned memory, and each word there has one writer at a time. Words that several
// scopes compete for are in the memory of whoever `runs_on` that end. A run of entries is handed
// over by one word, at the index of its first entry, that holds the index after its last.
#pragma once

#include <cstddef>
#include <cstdint>

#include "warpverbs/detail/layout.hpp"
#include "warpverbs/packet.hpp"

namespace wv::detail {

/// A frame begins this far past a multiple of 16, so that a payload after Ethernet, IPv4 and UDP
/// is aligned to 16, and any other to 4.
inline constexpr std::uint32_t kFrameOffset = 6;

/// What one end of a ring needs in order to wait.
struct PacketEnd {
  Word* word = nullptr;     ///< For which this end's scopes compete.
  GpuState* gpu = nullptr;  ///< Whose jobs its waits serve, if it runs on a GPU.
  Word timeout = 0;
  RunsOn runs_on = RunsOn::cpu;
};

struct ReceivedEntry {
  Word timestamp;
  std::uint32_t offset;
  std::uint32_t length;
  std::uint32_t wire_length;
  std::uint32_t rule;
};

/// Written by the port's thread.
struct alignas(128) RingNews {
  Word progress;  ///< Entries produced or consumed, above the flags below.
  Word latest;    ///< A hint: where the bytes of the latest received run begin.
};
inline constexpr Word kRingClosed = 1;
inline constexpr Word kRingCrowded = 2;  ///< Over half full, so a receive should not hold out.
inline constexpr std::uint32_t kRingShift = 2;

/// Bytes after a `latest` hint that a receive may touch.
inline constexpr std::uint32_t kWarmedBytes = 96;

struct ReceiveArea {
  const ReceivedEntry* entries = nullptr;
  const std::byte* bytes = nullptr;
  Word* released = nullptr;
  std::uint32_t mask = 0;
  LinkType link = LinkType::ethernet;
};

struct ReceiveHandle {
  PacketEnd end;  ///< Its word is the gate: twice the next packet, plus one while held.
  const RingNews* news = nullptr;
  ReceiveArea area;
};

struct SendEntry {
  Word time;
  std::uint32_t offset;  ///< In the slot.
  std::uint32_t length;  ///< The port's thread zeroes it, so a slot that is not filled is skipped.
};

struct SendArea {
  SendEntry* entries = nullptr;
  std::byte* slots = nullptr;
  Word* committed = nullptr;
  std::uint32_t mask = 0;
  std::uint32_t stride = 0;
  std::uint32_t capacity = 0;  ///< The longest frame, at any offset under 16.
};

struct SendHandle {
  PacketEnd end;  ///< Its word counts the slots reserved.
  const RingNews* news = nullptr;
  SendArea area;
};

}  // namespace wv::detail
