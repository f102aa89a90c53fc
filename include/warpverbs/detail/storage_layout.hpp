// The memory through which kernels ask CPU threads for storage. A team takes any free slot, puts a
// question in it, and polls for the answer. Slots are independent, so a slow one delays no other.
#pragma once

#include <cstddef>
#include <cstdint>

#include "warpverbs/detail/layout.hpp"
#include "warpverbs/storage_result.hpp"
#include "warpverbs/timeout.hpp"

namespace wv::detail {

inline constexpr std::uint32_t kIoSlots = 512;
inline constexpr std::uint32_t kIoSlotPayload = 32U << 10;
inline constexpr std::uint32_t kIoPage = 4096;

/// Question number n of a slot has the lap `QuestionEntry::lap(n, 1)`.
using QuestionEntry = Entry<4>;

struct Question {
  Word file = 0;
  Word offset = 0;
  std::uint32_t size = 0;
  std::uint32_t skew = 0;  ///< Where the payload starts in its buffer: as in `Buffer`.
  IoKind kind = IoKind::read;

  WV_HOST_DEVICE QuestionEntry encode() const {
    return {{Word{size} << 16 | skew << 8 | static_cast<Word>(kind), file, offset, 0}};
  }
  static Question decode(const QuestionEntry& entry) {
    const Word first = entry.words[0];
    return {entry.words[1], entry.words[2], static_cast<std::uint32_t>(first >> 16 & 0xffff),
            static_cast<std::uint32_t>(first >> 8 & 15), static_cast<IoKind>(first & 3)};
  }
};

/// An answer is the outcome of a piece, with the number of the slot's next question above it.
inline constexpr std::uint32_t kOutcomeBits = 38;
inline constexpr Word kOutcomeMask = (Word{1} << kOutcomeBits) - 1;

WV_HOST_DEVICE constexpr Word outcome(IoStatus status, std::uint16_t code = 0, Word bytes = 0) {
  return static_cast<Word>(status) << 32 | Word{code} << 16 | bytes;
}
WV_HOST_DEVICE constexpr IoStatus status_in(Word word) {
  return static_cast<IoStatus>((word & kOutcomeMask) >> 32);
}
WV_HOST_DEVICE constexpr std::uint32_t bytes_in(Word word) { return word & 0xffff; }
WV_HOST_DEVICE constexpr bool answers(Word word, Word question) {
  return (word & ~kOutcomeMask) == (question + 1) << kOutcomeBits;
}

/// Pinned. The GPU writes questions, and the CPU answers.
struct IoHost {
  QuestionEntry questions[kIoSlots];
  struct alignas(64) Answer {
    Word word;
  };
  Answer answers[kIoSlots];
  alignas(kIoPage) std::byte buffers[kIoSlots][kIoSlotPayload + kIoPage];
};

/// GPU memory. Each word is the number of the slot's next question, above the `kSlot*` bits.
struct IoState {
  Word slots[kIoSlots];
};
inline constexpr Word kSlotTaken = 1;
inline constexpr Word kSlotUnanswered = 2;  ///< Its last user gave up, so the CPU may be at it.
inline constexpr std::uint32_t kSlotShift = 2;

struct FileHandle {
  IoHost* host = nullptr;
  IoState* state = nullptr;
  GpuState* gpu = nullptr;
  const GpuHost* gpu_host = nullptr;
  Word file = 0;
  Word timeout = 0;  ///< Nanoseconds.
  IoRoute route = IoRoute::none;
};

struct IoCall {
  IoKind kind = IoKind::read;
  std::byte* memory = nullptr;
  Word size = 0;
  Word offset = 0;
  Timeout timeout;

  WV_HOST_DEVICE constexpr IoStatus check() const {
    if (size > kMaxIoSize || offset > kMaxIoOffset) return IoStatus::too_large;
    return memory == nullptr && size != 0 ? IoStatus::bad_address : IoStatus::ok;
  }
};

}  // namespace wv::detail
