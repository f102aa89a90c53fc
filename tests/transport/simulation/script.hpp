// Random requests for one direction of a connection, and what they would do if run one by one.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "memory/fake_gpu.hpp"
#include "memory/region_table.hpp"
#include "transport/simulation/random.hpp"
#include "transport/work.hpp"
#include "warpverbs/limits.hpp"

namespace wv::test {

using Bytes = std::vector<std::byte>;
using Segments = std::vector<transport::Segment>;
using transport::Verb;

/// A region: a signal word, then the area that requests overlap in, then buffers used once.
struct Arena {
  static constexpr std::uint32_t kAreaStart = 16;

  Bytes bytes;
  std::uint32_t key = 0;
  std::size_t used = 0;
  bool on_gpu = false;

  std::uint64_t address(std::size_t offset = 0) const { return address_of(bytes.data()) + offset; }
};
using Arenas = std::array<Arena, 2>;

inline std::span<std::byte> bytes_of(const transport::Segment& segment) {
  return {detail::at_address(segment.address), segment.size};
}

inline Bytes gather(const Segments& segments) {
  Bytes bytes;
  for (const transport::Segment& segment : segments) {
    bytes.insert(bytes.end(), bytes_of(segment).begin(), bytes_of(segment).end());
  }
  return bytes;
}

inline std::uint64_t word_in(const Bytes& bytes, std::size_t offset = 0) {
  std::uint64_t word = 0;
  std::memcpy(&word, &bytes[offset], sizeof word);
  return word;
}

inline Bytes bytes_of(std::uint64_t word) {
  Bytes bytes(sizeof word);
  std::memcpy(bytes.data(), &word, sizeof word);
  return bytes;
}

struct Operation {
  transport::SendRequest request;
  Segments local;
  Segments inbox;  ///< The receive that a send lands in.
  std::uint32_t arena = 0;
  std::uint32_t offset = 0;
  Bytes leaves;   ///< At the target.
  Bytes returns;  ///< To the local buffers.

  bool needs_receive() const { return request.verb == Verb::send || request.has_immediate; }
  bool changes(std::uint32_t its_arena) const {
    return request.verb != Verb::send && arena == its_arena;
  }
};

struct Workload {
  std::uint32_t mtu = 0;
  std::uint32_t operations = 0;
  std::uint32_t area = 0;  ///< Bytes in each arena that the requests share.
  bool uses_gpu = false;
};

class Script {
 public:
  Script(Random& random, const Workload& workload, memory::RegionTable& source_regions,
         memory::RegionTable& target_regions)
      : random_(random), workload_(workload) {
    for (std::size_t i = 0; i < 2; ++i) {
      make_arena(source[i], source_regions, i == 1 && workload.uses_gpu);
      make_arena(target[i], target_regions, i == 1 && workload.uses_gpu);
      random_.fill(std::span(target[i].bytes).subspan(Arena::kAreaStart, workload.area));
      model_[i].assign(target[i].bytes.data(), target[i].bytes.data() + area_end());
    }
    initial = model_;
    operations.reserve(workload.operations);
    while (operations.size() < workload.operations && has_room()) add_operation();
    operations.back().request.signalled = true;
  }

  std::size_t area_end() const { return Arena::kAreaStart + workload_.area; }

  Arenas source;
  Arenas target;
  std::array<Bytes, 2> initial;  ///< The target arenas up to `area_end`.
  std::vector<Operation> operations;

 private:
  std::size_t largest_need() const { return workload_.area + 1024; }

  void make_arena(Arena& arena, memory::RegionTable& regions, bool on_gpu) const {
    arena.used = area_end();
    arena.bytes.resize(arena.used + 2 * largest_need() +
                       std::size_t{workload_.operations} * workload_.mtu / 2);
    arena.on_gpu = on_gpu;
    arena.key = regions.add({arena.address(), arena.bytes.size(), Access::all, {}, on_gpu});
  }

  bool has_room() const {
    const auto fits = [&](const Arena& one) {
      return one.used + largest_need() < one.bytes.size();
    };
    return std::ranges::all_of(source, fits) && std::ranges::all_of(target, fits);
  }

  /// A scatter list over the first `choices` arenas, with gaps and empty entries.
  Segments allocate(Arenas& arenas, std::uint32_t size, std::size_t choices = 2) {
    Segments segments(random_.chance(0.6) ? 1 : random_.between(2, kMaxSegments));
    for (transport::Segment& segment : segments) {
      Arena& arena = arenas[random_.below(choices)];
      arena.used += random_.below(20);
      const std::uint32_t share = &segment == &segments.back() ? size : random_.below(size / 2 + 1);
      segment = {arena.address(arena.used), share, arena.key};
      arena.used += share;
      size -= share;
    }
    return segments;
  }

  std::uint32_t pick_size() {
    const std::uint32_t mtu = workload_.mtu;
    const std::uint32_t edge = mtu * random_.between(1, 3);
    const std::uint32_t size = random_.pick(
        {0U, 8U, 8U, random_.below(64), random_.below(mtu), random_.below(3 * mtu),
         edge + random_.pick({0U, 0U, 1U, 8U}), edge - 1, random_.below(workload_.area)});
    return std::min(size, workload_.area - 8);
  }

  void add_operation() {
    Operation& operation = operations.emplace_back();
    transport::SendRequest& request = operation.request;
    request.id = operations.size() - 1;
    request.verb = random_.pick({Verb::write, Verb::write, Verb::write, Verb::send, Verb::read,
                                 Verb::fetch_add, Verb::compare_swap});
    request.signalled = random_.chance(0.6);
    request.fence = random_.chance(0.1);
    const bool atomic = request.verb == Verb::fetch_add || request.verb == Verb::compare_swap;
    const bool is_signal = request.verb == Verb::write && random_.chance(0.25);
    const std::uint32_t size = atomic || is_signal ? 8 : pick_size();

    // Most requests crowd the first few words, where a change of order shows.
    const std::uint32_t room = workload_.area - size;
    std::uint32_t offset = random_.below(random_.chance(0.6) ? std::min(room, 32U) : room);
    if (atomic || random_.chance(0.5)) offset -= offset % 8;
    operation.arena = random_.below(2);
    operation.offset = is_signal ? 0 : Arena::kAreaStart + offset;
    request.remote_address = target[operation.arena].address(operation.offset);
    request.remote_key = target[operation.arena].key;

    Bytes& model = model_[operation.arena];
    if (atomic || request.verb == Verb::read) {
      if (atomic) make_atomic(operation, word_in(model, operation.offset));
      if (atomic && random_.chance(0.2)) {
        operation.local = {};
      } else {
        operation.returns.assign(&model[operation.offset], &model[operation.offset] + size);
        operation.local = allocate(source, size);
      }
    } else {
      operation.leaves = is_signal ? bytes_of(request.id + 1) : Bytes(size);
      if (!is_signal) random_.fill(operation.leaves);
      make_data(operation, size);
    }
    request.local.segments = operation.local;
    if (request.verb != Verb::send) std::ranges::copy(operation.leaves, &model[operation.offset]);
  }

  void make_atomic(Operation& operation, std::uint64_t old) {
    transport::SendRequest& request = operation.request;
    request.operand = random_.next();
    request.compare = random_.chance(0.7) ? old : random_.next();
    const std::uint64_t swapped = request.compare == old ? request.operand : old;
    operation.leaves = bytes_of(request.verb == Verb::fetch_add ? old + request.operand : swapped);
  }

  void make_data(Operation& operation, std::uint32_t size) {
    transport::SendRequest& request = operation.request;
    request.has_immediate = random_.chance(0.2);
    request.immediate = static_cast<std::uint32_t>(random_.next());
    request.split = random_.chance(0.4);
    request.local.is_inline = size <= kMaxInlineSize && random_.chance(0.3);
    operation.local = allocate(source, size, request.local.is_inline ? 1 : 2);
    std::span<const std::byte> rest = operation.leaves;
    for (transport::Segment& segment : operation.local) {
      std::ranges::copy(rest.first(segment.size), bytes_of(segment).begin());
      rest = rest.subspan(segment.size);
      if (request.local.is_inline) segment.key = 0;
    }
    if (request.verb == Verb::send) {
      operation.inbox = allocate(target, size + random_.pick({0U, 0U, 1U, 100U}));
    }
  }

  Random& random_;
  Workload workload_;
  std::array<Bytes, 2> model_;
};

}  // namespace wv::test
