// The GPU's side of a storage request.
#pragma once

#include <cstdint>

#include "warpverbs/detail/copy.hpp"
#include "warpverbs/detail/scope.hpp"
#include "warpverbs/detail/serve.hpp"
#include "warpverbs/detail/storage_layout.hpp"

namespace wv::detail {

/// Runs one claim of the NIC's jobs, so that a GPU full of storage waits stalls no peer.
template <class Team>
WV_HOST_DEVICE WV_OUT_OF_LINE void serve_queues(Team team, GpuState* gpu, const GpuHost* gpu_host,
                                                std::uint32_t lane) {
  const Word host = acquire(reinterpret_cast<const Word*>(&gpu->lanes[lane].host));
  Server(gpu, gpu_host, lane, at_address<LaneHost>(host), lane)
      .step(team, peek_pair(&gpu->attention), Lookout::none(gpu));
}

/// The time that a team spends on one piece.
class IoWait {
 public:
  template <class Team>
  WV_HOST_DEVICE IoWait(const Team& team, Word timeout)
      : last_(team.broadcast(nanoseconds_now())), timeout_(timeout) {}

  /// Pauses for a part of the time so far, since polls share the bus with the data. False once the
  /// deadline has passed.
  template <class Team>
  WV_HOST_DEVICE WV_INLINE bool pause(const Team& team, const FileHandle& file) {
    constexpr Word kShortest = 256;
    constexpr Word kLongest = 32'768;
    if (waited_ >= timeout_) return false;
    const Word lanes = waited_ < kLongest ? 0 : team.broadcast(acquire(&file.gpu->lane_count));
    if (lanes != 0) serve_queues(team, file.gpu, file.gpu_host, scatter(last_) % lanes);
    pause_for(
        static_cast<std::uint32_t>(waited_ / 8 < kLongest ? kShortest + waited_ / 8 : kLongest));
    const Word now = team.broadcast(nanoseconds_now());
    waited_ += now > last_ ? now - last_ : 0;  // The GPU's clock can be set back.
    last_ = now;
    return true;
  }

  WV_HOST_DEVICE Word last() const { return last_; }
  WV_HOST_DEVICE static std::uint32_t scatter(Word word) {
    return static_cast<std::uint32_t>(word * 0x9e37'79b9'7f4a'7c15 >> 40);
  }

 private:
  Word last_;
  Word timeout_;
  Word waited_ = 0;
};

/// The slot's word before it was taken, or `kSlotTaken` if it is not free.
WV_HOST_DEVICE inline Word try_slot(const FileHandle& file, std::uint32_t slot) {
  Word* word = &file.state->slots[slot];
  if ((peek(word) & kSlotTaken) != 0) return kSlotTaken;
  const Word before = set_bits(word, kSlotTaken);
  if ((before & kSlotTaken) != 0) return kSlotTaken;
  release_to_gpu();
  if ((before & kSlotUnanswered) == 0 ||
      answers(acquire(&file.host->answers[slot].word), (before >> kSlotShift) - 1)) {
    return before;
  }
  publish(word, before);
  return kSlotTaken;
}

/// Transfers at most `kIoSlotPayload` bytes, and returns the outcome.
template <class Team>
WV_HOST_DEVICE WV_OUT_OF_LINE Word transfer_piece(Team team, FileHandle file, IoKind kind,
                                                  std::byte* memory, std::uint32_t size,
                                                  Word offset, Word timeout) {
  IoWait wait(team, timeout);
  // Slots are tried at random, so that a team which has just left one has no better claim to it.
  std::uint32_t slot = 0;
  Word before = kSlotTaken;
  for (std::uint32_t tries = 1;; ++tries) {
    if (team.rank() == 0) {
      slot = IoWait::scatter(wait.last() + offset + Word{thread_number()} * 977 + tries) % kIoSlots;
      before = try_slot(file, slot);
    }
    before = team.broadcast(before);
    if (before != kSlotTaken) break;
    if (tries % 4 == 0 && !wait.pause(team, file)) return outcome(IoStatus::timeout);
  }
  slot = static_cast<std::uint32_t>(team.broadcast(slot));
  const Word number = before >> kSlotShift;
  const auto skew = static_cast<std::uint32_t>(reinterpret_cast<Word>(memory) % 16);
  std::byte* buffer = file.host->buffers[slot] + skew;

  team.sync();
  if (kind == IoKind::write) {
    copy<Source::caller>(team.rank(), team.size(), buffer, memory, size);
    team.sync();
  }
  if (team.rank() == 0) {
    if (kind == IoKind::write) release_to_host();
    QuestionEntry entry = Question{file.file, offset, size, skew, kind}.encode();
    entry.seal(QuestionEntry::lap(number, 1));
    entry.store(file.host->questions[slot]);
  }

  Word answer = 0;
  bool answered = false;
  while (!answered && wait.pause(team, file)) {
    answer = team.broadcast(team.rank() == 0 ? acquire(&file.host->answers[slot].word) : 0);
    answered = answers(answer, number);
  }
  team.sync();
  if (answered && kind == IoKind::read) {
    copy<Source::others>(team.rank(), team.size(), memory, buffer, bytes_in(answer));
    team.sync();
  }
  if (team.rank() == 0) {
    release_to_gpu();
    publish(&file.state->slots[slot],
            (number + 1) << kSlotShift | (answered ? 0 : kSlotUnanswered));
  }
  return answered ? answer & kOutcomeMask : outcome(IoStatus::timeout);
}

/// A long request is cut at multiples of `kIoSlotPayload` in the file, so only its ends can be
/// unaligned.
class IoCuts {
 public:
  WV_HOST_DEVICE explicit IoCuts(const IoCall& call)
      : size_(call.size), lead_(call.size > kIoSlotPayload ? call.offset % kIoSlotPayload : 0) {}

  WV_HOST_DEVICE Word count() const {
    return size_ == 0 ? 1 : (lead_ + size_ + kIoSlotPayload - 1) / kIoSlotPayload;
  }
  WV_HOST_DEVICE Word start(Word piece) const {
    const Word at = piece == 0 ? 0 : piece * kIoSlotPayload - lead_;
    return at < size_ ? at : size_;
  }

 private:
  Word size_;
  Word lead_;
};

inline constexpr Word kNoFailure = ~Word{0};

/// Runs every `step`th piece from `first`. Returns `kNoFailure`, or the index of the piece that
/// failed above its outcome, so that the least of several is the earliest.
template <class Team>
WV_HOST_DEVICE WV_INLINE Word transfer_pieces(const Team& team, const FileHandle& file,
                                              const IoCall& call, Word first, Word step) {
  const IoCuts cuts(call);
  WV_NO_UNROLL
  for (Word piece = first; piece < cuts.count(); piece += step) {
    const Word at = cuts.start(piece);
    const Word ended = transfer_piece(team, file, call.kind, call.memory + at,
                                      static_cast<std::uint32_t>(cuts.start(piece + 1) - at),
                                      call.offset + at, call.timeout.nanoseconds_or(file.timeout));
    if (status_in(ended) != IoStatus::ok) return piece << kOutcomeBits | ended;
  }
  return kNoFailure;
}

template <class Group>
WV_HOST_DEVICE WV_INLINE Word first_failure(const Group& group, const FileHandle& file,
                                            const IoCall& call) {
  if constexpr (Group::kIsBlock) {
#ifdef __CUDA_ARCH__
    __shared__ unsigned long long earliest;
    if (group.rank() == 0) earliest = kNoFailure;
    group.sync();
    const Word own =
        transfer_pieces(group.team(), file, call, group.rank() / 32, (group.size() + 31) / 32);
    if (own != kNoFailure) atomicMin(&earliest, own);
    group.sync();
    const Word failure = earliest;
    group.sync();
    return failure;
#else
    return kNoFailure;  // Blocks exist only on a GPU.
#endif
  } else {
    return transfer_pieces(group, file, call, 0, 1);
  }
}

template <class Group>
WV_HOST_DEVICE WV_INLINE IoResult transfer(const Group& group, const FileHandle& file,
                                           const IoCall& call) {
  if (file.host == nullptr) return {0, IoStatus::invalid_argument};
  if (call.check() != IoStatus::ok) return {0, call.check()};
  const Word failure = first_failure(group, file, call);
  if (failure == kNoFailure) return {call.size, IoStatus::ok, file.route};
  return {IoCuts(call).start(failure >> kOutcomeBits) + bytes_in(failure), status_in(failure),
          file.route, static_cast<std::uint16_t>(failure >> 16)};
}

}  // namespace wv::detail
