// Copies a batch's payloads end to end into one buffer, with the headers split off.
#pragma once

#include <cstddef>
#include <cstdint>

#include "warpverbs/detail/copy.hpp"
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

  // Each thread copies its own packet if that is short, and its team copies the long ones.
  for (std::uint32_t i = group.rank(); i - team.rank() < result.packets; i += group.size()) {
    const GatheredPayload mine = i < result.packets ? to.index[i] : GatheredPayload{};
    const auto packet = reinterpret_cast<Word>(batch[i].data);
    const Word from = packet + mine.header_length;
    const Word target = reinterpret_cast<Word>(to.payloads) + mine.offset;
    if (to.headers != nullptr && mine.header_length != 0) {
      detail::copy_across(
          0, 1, reinterpret_cast<Word>(to.headers) + Word{i} * to.header_stride, packet,
          mine.header_length < to.header_stride ? mine.header_length : to.header_stride);
    }
    const bool is_long = mine.length > kLongestForOneThread;
    if (!is_long && mine.length != 0) detail::copy_across(0, 1, target, from, mine.length);
    for (std::uint32_t left = team.ballot(is_long); left != 0; left &= left - 1) {
      const std::uint32_t owner = detail::lowest_bit(left);
      const Word its_target = team.broadcast(target, owner);
      const Word its_source = team.broadcast(from, owner);
      const auto its_length = static_cast<std::uint32_t>(team.broadcast(mine.length, owner));
      detail::copy_across(team.rank(), team.size(), its_target, its_source, its_length);
    }
  }
  group.sync();
  return result;
}

}  // namespace wv
