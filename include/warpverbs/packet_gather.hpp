// Copies a batch's payloads end to end into one buffer, with the headers split off.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "warpverbs/packet_headers.hpp"
#include "warpverbs/packet_receiver.hpp"

namespace wv {

/// Where one packet's payload went.
struct GatheredPayload {
  std::uint64_t offset;  ///< In `GatherTarget::payloads`.
  std::uint32_t length;
  std::uint32_t header_length;  ///< The bytes before it in the packet.
};

/// Memory that all the scope's threads can write: for a kernel, best in GPU memory.
struct GatherTarget {
  std::byte* payloads = nullptr;
  std::uint64_t capacity = 0;        ///< Bytes at `payloads`.
  GatheredPayload* index = nullptr;  ///< One for each packet of the batch.
  /// Optional. Packet i's headers go to `headers + i * header_stride`, cut to that size.
  std::byte* headers = nullptr;
  std::uint32_t header_stride = 0;
  /// Bytes at the start of each payload that count as header: a sensor's own, for example.
  std::uint32_t application_header = 0;
};

struct Gathered {
  /// `too_large` if only the first `packets` fitted, and `invalid_argument` without an index.
  Status status = Status::ok;
  std::uint32_t packets = 0;
  std::uint64_t bytes = 0;
};

namespace detail {

/// Thread `rank` of `threads` copies its share of a part of a queue's packet. Each trip over the
/// bus is dear, so it reads whole vectors, to which a queue pads its packets, and aligns them
/// itself.
template <class = void>  // So that only code that gathers has a copy.
WV_HOST_DEVICE WV_OUT_OF_LINE void copy_from_queue([[maybe_unused]] std::uint32_t rank,
                                                   [[maybe_unused]] std::uint32_t threads,
                                                   std::byte* to, const std::byte* from,
                                                   std::uint32_t size) {
  if (size == 0) return;
#ifdef __CUDA_ARCH__
  constexpr std::uint32_t kInFlight = 4;
  const auto skew = static_cast<std::uint32_t>(reinterpret_cast<Word>(from) % 16);
  const auto* vectors = reinterpret_cast<const uint4*>(from - skew);
  const std::uint32_t count = (skew + size + 15) / 16;
  WV_NO_UNROLL
  for (std::uint32_t first = rank; first < count; first += kInFlight * threads) {
    uint4 held[kInFlight];
    WV_UNROLL
    for (std::uint32_t i = 0; i < kInFlight; ++i) {
      held[i] = first + i * threads < count ? vectors[first + i * threads] : uint4();
    }
    WV_UNROLL
    for (std::uint32_t i = 0; i < kInFlight; ++i) {
      const std::uint32_t at = (first + i * threads) * 16 - skew;  // It wraps for the first.
      if (at < size && size - at >= 16 && reinterpret_cast<Word>(to + at) % 16 == 0) {
        *reinterpret_cast<uint4*>(to + at) = held[i];
        continue;
      }
      const std::uint32_t words[] = {held[i].x, held[i].y, held[i].z, held[i].w};
      WV_UNROLL
      for (std::uint32_t k = 0; k < 16; ++k) {
        if (at + k < size) to[at + k] = static_cast<std::byte>(words[k / 4] >> k % 4 * 8);
      }
    }
  }
#else
  std::memcpy(to, from, size);
#endif
}

/// Gives each payload its offset. Returns how many fit, and where those end.
template <class Team>
WV_HOST_DEVICE WV_INLINE Gathered lay_out(const Team& team, const GatherTarget& to,
                                          std::uint32_t count) {
  Gathered result;
  for (std::uint32_t first = 0; first < count && result.packets == first; first += team.size()) {
    const std::uint32_t i = first + team.rank();
    const Word length = i < count ? to.index[i].length : 0;
    Word end = length;
    for (std::uint32_t step = 1; step < team.size(); step *= 2) {
      const Word before = team.broadcast(end, team.rank() >= step ? team.rank() - step : 0);
      if (team.rank() >= step) end += before;
    }
    end += result.bytes;
    if (i < count) to.index[i].offset = end - length;
    const std::uint32_t fit = count_bits(team.ballot(i < count && end <= to.capacity));
    if (fit != 0) result.bytes = team.broadcast(end, fit - 1);
    result.packets += fit;
  }
  if (result.packets < count) result.status = Status::too_large;
  return result;
}

}  // namespace detail

/// The payloads are those of `parse_headers`. All the scope's threads share the work and then see
/// the result, so the batch can be released at once. It never waits.
template <class Scope>
WV_HOST_DEVICE Gathered gather_payloads(const Scope& scope, const PacketBatch& batch,
                                        const GatherTarget& to) {
  using detail::Word;
  constexpr std::uint32_t kLongestForOneThread = 128;
  if (to.index == nullptr) return {Status::invalid_argument};
  const auto group = detail::group_of(scope);
  group.sync();  // Some thread may still be reading the last result.
  for (std::uint32_t i = group.rank(); i < batch.size(); i += group.size()) {
    const PacketHeaders headers = parse_headers(batch[i]);
    const std::uint32_t skipped = to.application_header < headers.payload_length
                                      ? to.application_header
                                      : headers.payload_length;
    to.index[i] = {0, headers.payload_length - skipped, headers.payload_offset + skipped};
  }
  group.sync();
  const auto team = group.team();
  const Gathered result =
      group.share(group.leads() ? detail::lay_out(team, to, batch.size()) : Gathered());

  for (std::uint32_t i = group.rank(); i < result.packets; i += group.size()) {
    const GatheredPayload mine = to.index[i];
    const std::byte* packet = batch[i].data;
    if (to.headers != nullptr) {
      detail::copy_from_queue(
          0, 1, to.headers + Word{i} * to.header_stride, packet,
          mine.header_length < to.header_stride ? mine.header_length : to.header_stride);
    }
    if (mine.length > kLongestForOneThread) continue;
    detail::copy_from_queue(0, 1, to.payloads + mine.offset, packet + mine.header_length,
                            mine.length);
  }

  // The long payloads are dealt out to the whole teams, each of which copies one at a time.
  const std::uint32_t teams = group.size() < 64 ? 1 : group.size() / 32;
  for (std::uint32_t first = group.rank() / 32; group.rank() < 32 * teams && first < result.packets;
       first += teams * team.size()) {
    const std::uint32_t mine = first + team.rank() * teams;
    const bool is_long = mine < result.packets && to.index[mine].length > kLongestForOneThread;
    for (std::uint32_t left = team.ballot(is_long); left != 0; left &= left - 1) {
      const std::uint32_t i = first + detail::lowest_bit(left) * teams;
      const GatheredPayload its = to.index[i];
      detail::copy_from_queue(team.rank(), team.size(), to.payloads + its.offset,
                              batch[i].data + its.header_length, its.length);
    }
  }
  group.sync();
  return result;
}

}  // namespace wv
