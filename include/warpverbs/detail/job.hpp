// What the NIC asks of GPU code: one bounded access to GPU memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "warpverbs/detail/copy.hpp"
#include "warpverbs/detail/layout.hpp"
#include "warpverbs/detail/scope.hpp"

namespace wv::detail {

enum class JobKind : std::uint8_t {
  cancelled,
  place,         ///< Pinned bytes go to GPU memory.
  fetch,         ///< GPU memory goes to pinned bytes.
  place_train,   ///< Several payloads of one size are placed; see `run_train`.
  compare_swap,  ///< Both atomics put the old value in pinned bytes.
  store_bytes,   ///< The bytes in the job go to GPU memory.
  store_words,   ///< The same, of whole and aligned words.
  fetch_add,
};

/// What a job must wait for.
enum class JobOrder : std::uint8_t {
  any,
  lagged,  ///< It may overlap a job that is its lag or more before it, and so waits for that one.
  serial,  ///< It runs alone, after every job before it.
};
inline constexpr std::uint32_t kLeastLag = 8;  ///< A claim ends before a job that lags into it.
inline constexpr std::uint32_t kMostLag = 127;
inline constexpr std::uint32_t kMostTrainPayloads = 32;

/// Word 1 of a job is its GPU address; the bytes of a store, or two operands, follow.
inline constexpr std::uint32_t kFirstJobOperand = 2;
inline constexpr std::uint32_t kJobOperands = 6;

/// Word 0 of a job.
class JobHeader {
 public:
  static constexpr Word kKindBits = Word{7} << 48;

  WV_HOST_DEVICE constexpr explicit JobHeader(Word word) : word_(word) {}

  struct Ordering {
    JobOrder order = JobOrder::any;
    std::uint32_t lag = 0;
  };
  /// `offset` counts from the `LaneHost`.
  constexpr JobHeader(JobKind kind, Ordering ordering, std::uint32_t size, std::uint32_t offset)
      : word_(static_cast<Word>(ordering.order) << 51 | static_cast<Word>(kind) << 48 |
              Word{size} << 32 | ordering.lag << kOffsetBits | offset) {}

  WV_HOST_DEVICE constexpr Word word() const { return word_; }
  WV_HOST_DEVICE constexpr JobOrder order() const { return static_cast<JobOrder>(word_ >> 51 & 3); }
  WV_HOST_DEVICE constexpr JobKind kind() const { return static_cast<JobKind>(word_ >> 48 & 7); }
  WV_HOST_DEVICE constexpr std::uint32_t size() const { return word_ >> 32 & 0xffff; }
  /// Zero unless the job is `lagged`.
  WV_HOST_DEVICE constexpr std::uint32_t lag() const { return word_ >> kOffsetBits & kMostLag; }
  WV_HOST_DEVICE constexpr bool is_copy() const {
    return kind() >= JobKind::place && kind() <= JobKind::place_train;
  }
  WV_HOST_DEVICE constexpr bool is_train() const { return kind() == JobKind::place_train; }
  /// Whether each operand can be acted on by the thread that loaded it.
  WV_HOST_DEVICE constexpr bool is_wordwise() const { return kind() >= JobKind::store_words; }
  WV_HOST_DEVICE std::byte* pinned(LaneHost* host) const {
    return reinterpret_cast<std::byte*>(host) + (word_ & low_bits(kOffsetBits));
  }

 private:
  static constexpr std::uint32_t kOffsetBits = 25;
  static_assert(sizeof(LaneHost) <= 1U << kOffsetBits);
  Word word_;
};

/// Whether a team should share the job. One thread is as quick for a few whole vectors, and a team
/// then runs as many such jobs at once as it has threads.
WV_HOST_DEVICE constexpr bool needs_team(JobHeader header, Word address) {
  return header.is_copy() &&
         (header.is_train() || header.size() > 128 || (address | header.size()) % 16 != 0);
}

WV_HOST_DEVICE WV_INLINE void run_copy(std::uint32_t rank, std::uint32_t threads, LaneHost* host,
                                       JobHeader header, Word address) {
  const bool inbound = header.kind() == JobKind::place;
  std::byte* pinned = header.pinned(host);
  copy<Source::others>(rank, threads, inbound ? at_address(address) : pinned,
                       inbound ? pinned : at_address(address), header.size());
}

/// The operand of a train. Its payloads are whole vectors, `kBufferPayload` bytes at most in all,
/// and each has its GPU address in the word before it.
constexpr Word train_shape(std::uint32_t payloads, std::uint32_t stride) {
  return Word{stride} << 32 | payloads;
}

/// Each thread fetches one payload's address while the team fetches the payloads as if they lay end
/// to end, so a warp crosses the bus once.
template <class Team>
WV_HOST_DEVICE WV_INLINE void run_train(const Team& team, const std::byte* from, std::uint32_t size,
                                        Word shape) {
  constexpr std::uint32_t kInFlight = 8;
  const auto stride = static_cast<std::uint32_t>(shape >> 32);
  const std::uint32_t width = size / 16;
  const std::uint32_t reciprocal = 65536 / width + 1;  // Exact for the 256 vectors of a job.
  WV_NO_UNROLL
  for (auto left = static_cast<std::uint32_t>(shape); left != 0;) {
    const std::uint32_t payloads = left < team.size() ? left : team.size();
    const std::uint32_t last = payloads * width - 1;
    const auto word_at = [from](std::uint32_t offset) {
      return reinterpret_cast<const Word*>(from + offset);
    };
    const Word target = peek(word_at((team.rank() < payloads ? team.rank() : 0) * stride) - 1);
    WV_NO_UNROLL
    for (std::uint32_t first = 0; first <= last; first += kInFlight * team.size()) {
      WordPair held[kInFlight];  // NOLINT(*-avoid-c-arrays)
      WV_UNROLL
      for (std::uint32_t i = 0; i < kInFlight; ++i) {
        const std::uint32_t wanted = first + i * team.size() + team.rank();
        const std::uint32_t vector = wanted < last ? wanted : last;
        const std::uint32_t payload = vector * reciprocal >> 16;
        held[i] = peek_pair(word_at(payload * (stride - size) + vector * 16));
      }
      WV_UNROLL
      for (std::uint32_t i = 0; i < kInFlight; ++i) {
        const std::uint32_t vector = disguised(first) + i * team.size() + team.rank();
        const std::uint32_t payload = vector <= last ? vector * reciprocal >> 16 : 0;
        auto* to = at_address<WordPair>(team.broadcast(target, payload));
        if (vector <= last) to[vector - payload * width] = held[i];
      }
    }
    from += std::size_t{payloads} * stride;
    left -= payloads;
  }
}

/// Whether `run_copies_at_once` can take the job.
WV_HOST_DEVICE constexpr bool is_whole_vectors(JobHeader header, Word address) {
  return header.is_copy() && !header.is_train() &&
         (address | header.size() | header.word()) % 16 == 0;
}

/// A warp runs the first few of the copies that the threads in `owners` hold, with all their loads
/// crossing the bus together. Returns the owners whose copies are left.
template <class Team>
WV_HOST_DEVICE WV_INLINE std::uint32_t run_copies_at_once(const Team& team, LaneHost* host,
                                                          std::uint32_t owners, JobHeader header,
                                                          Word address) {
  constexpr int kWarp = 32;
  constexpr int kVectors = kBufferPayload / 16 / kWarp;
  const bool inbound = header.kind() == JobKind::place;
  const auto pinned = reinterpret_cast<Word>(header.pinned(host));
  WordPair held[Team::kCopiesAtOnce][kVectors];
  // Visits this thread's share of the vectors, at one end of the copies.
  const auto for_each_vector = [&](Word end, const auto& move) {
    std::uint32_t left = owners;
    WV_UNROLL
    for (std::uint32_t copy = 0; copy < Team::kCopiesAtOnce; ++copy, left &= left - 1) {
      const std::uint32_t owner = left != 0 ? lowest_bit(left) : 0;
      WordPair* first = at_address<WordPair>(team.broadcast(end, owner)) + team.rank();
      const auto vectors = static_cast<int>(team.broadcast(header.size(), owner) / 16);
      const int count = left != 0 ? vectors - static_cast<int>(team.rank()) : 0;
      WV_UNROLL
      for (int i = 0; i < kVectors; ++i) move(held[copy][i], first + i * kWarp, i * kWarp < count);
    }
    return left;
  };
  // The compiler would wait for each load that is conditional, so an unwanted one reads GPU memory.
  const auto* harmless = at_address<WordPair>(team.broadcast(address, lowest_bit(owners)));
  for_each_vector(inbound ? pinned : address, [=](WordPair& vector, WordPair* from, bool wanted) {
    vector = peek_pair(&(wanted ? from : harmless)->low);
  });
  return for_each_vector(inbound ? address : pinned,
                         [](WordPair& vector, WordPair* to, bool wanted) {
                           if (wanted) *to = vector;
                         });
}

/// Runs a store or an atomic, in one thread.
WV_HOST_DEVICE WV_INLINE void run_word_job(LaneHost* host, JobHeader header, Word address,
                                           const Word* operands) {
  const JobKind kind = header.kind();
  if (kind == JobKind::store_bytes || kind == JobKind::store_words) {
    store_words<kJobOperands>(at_address(address), operands, header.size());
  } else if (kind == JobKind::fetch_add || kind == JobKind::compare_swap) {
    Word* word = at_address<Word>(address);
    const Word old = kind == JobKind::fetch_add ? add_to_shared(word, operands[0])
                                                : swap_if(word, operands[1], operands[0]);
    publish(reinterpret_cast<Word*>(header.pinned(host)), old);
  }
}

}  // namespace wv::detail
