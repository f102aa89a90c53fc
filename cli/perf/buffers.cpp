#include "perf/buffers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/text.hpp"
#include "warpverbs/error.hpp"

namespace wv::cli {
namespace {

constexpr std::uint64_t kLine = 256;  // Areas and signals start on separate cache lines.
constexpr std::uint64_t kSignalBytes = 3 * kLine;
constexpr std::uint64_t kChunk = std::uint64_t{1} << 20;
constexpr std::uint64_t kWord = sizeof(std::uint64_t);

/// Rounds up, with at least one byte to spare as a guard.
std::uint64_t padded(std::uint64_t size) { return (size / kLine + 1) * kLine; }

/// A hash rather than a sequence, so that any part of a buffer can be recomputed alone.
std::uint64_t scramble(std::uint64_t value) {
  for (int round = 0; round < 2; ++round) {
    value = (value + 1) * 0x9e3779b97f4a7c15;
    value ^= value >> 29;
  }
  return value;
}

MemoryKind data_kind(const Case& spec) {
  if (spec.memory == Place::gpu) return MemoryKind::gpu;
  return spec.from != From::cpu ? MemoryKind::pinned : MemoryKind::host;
}

/// Signals live where their waiter reads them fastest.
MemoryKind signal_kind(const Case& spec) {
  return spec.from != From::cpu ? MemoryKind::gpu : MemoryKind::host;
}

Allocation allocate(MemoryKind kind, std::uint64_t size) {
  if (kind != MemoryKind::host) return allocate_with_cuda(kind, size);
  Allocation memory(static_cast<std::byte*>(std::aligned_alloc(kLine, size)),
                    [](std::byte* bytes) { std::free(bytes); });
  if (!memory) {
    throw Error(fmt::format("cannot allocate {}; lower --size, --batch or --queues",
                            base::format_size(size)));
  }
  return memory;
}

}  // namespace

Buffers::Buffers(World& world, const Case& spec, bool initiator)
    : spec_(spec),
      initiator_(initiator),
      peer_(1 - world.rank()),
      area_size_(padded(spec.slots * spec.size)),
      data_(expose(world, data_kind(spec), spec.queues * (kLine + 2 * area_size_))),
      signals_(expose(world, signal_kind(spec), spec.queues * kSignalBytes)) {}

Buffers::Exposed Buffers::expose(World& world, MemoryKind kind, std::uint64_t size) {
  Allocation memory = allocate(kind, size);
  Window window = world.expose(memory.get(), size);
  return {std::move(memory), std::move(window)};
}

template <class Bytes, class Word>
Parts<Bytes, Word> Buffers::parts(Bytes data, Bytes signals, std::uint32_t queue) const {
  data = data.subspan(queue * (kLine + 2 * area_size_));
  signals = signals.subspan(queue * kSignalBytes);
  const Bytes target = data.subspan(kLine + area_size_, area_size_);
  return {.source = data.subspan(kLine, area_size_),
          .target = target,
          .progress = Word(spec_.writes_round_numbers() ? target : signals),
          .ready = Word(signals.subspan(kLine)),
          .done = Word(signals.subspan(2 * kLine)),
          .release = Word(data)};
}

Parts<Span, Signal> Buffers::own(std::uint32_t queue) const {
  return parts<Span, Signal>(data_.window.span(), signals_.window.span(), queue);
}

std::vector<Job> Buffers::jobs(const Case& pass) const {
  std::vector<Job> jobs;
  jobs.reserve(spec_.queues);
  for (std::uint32_t queue = 0; queue < spec_.queues; ++queue) {
    jobs.push_back({pass, initiator_, own(queue),
                    parts<RemoteSpan, RemoteSignal>(data_.window.remote(peer_),
                                                    signals_.window.remote(peer_), queue)});
  }
  return jobs;
}

std::uint64_t Buffers::source_word(bool of_initiator, std::uint32_t queue,
                                   std::uint64_t index) const {
  if (spec_.writes_round_numbers()) return index + 1;
  const std::uint64_t stream = (spec_.seed * kMostQueues + queue) * 2 + (of_initiator ? 1 : 0);
  return scramble(scramble(stream) + index);
}

std::uint64_t Buffers::arriving_word(std::uint32_t queue, std::uint64_t index) const {
  if (spec_.writes_round_numbers()) return spec_.operations();
  if (spec_.test == Test::atomic_lat) return source_word(!initiator_, queue, 0) + index;
  return source_word(!initiator_, queue, index);
}

std::uint64_t Buffers::arriving_bytes() const {
  if (spec_.writes_round_numbers()) return kWord;
  const bool pulls = spec_.is_read() || spec_.test == Test::atomic_lat;
  return spec_.is_ping_pong() || pulls == initiator_ ? spec_.slots * spec_.size : 0;
}

/// One chunk of an area, from `offset`.
std::vector<std::uint64_t> Buffers::image(Stage stage, Area area, std::uint32_t queue,
                                          std::uint64_t offset) const {
  std::vector<std::uint64_t> words(std::min(kChunk, area_size_ - offset) / kWord);
  std::uint64_t index = offset / kWord;
  if (area == Area::source) {
    for (std::uint64_t& word : words) word = source_word(initiator_, queue, index++);
    const bool added_to = spec_.test == Test::atomic_lat && !initiator_ && stage == Stage::after;
    if (added_to && offset == 0) words.front() += spec_.operations();
    return words;
  }
  const std::uint64_t arrived = stage == Stage::after ? arriving_bytes() : 0;
  for (std::uint64_t& word : words) {
    const std::uint64_t start = index * kWord;
    const std::uint64_t arriving = arriving_word(queue, index++);
    word = ~arriving;
    if (start < arrived) std::memcpy(&word, &arriving, std::min(kWord, arrived - start));
  }
  return words;
}

void Buffers::copy(void* to, const void* from, std::size_t size) const {
  if (spec_.uses_gpu()) {
    copy_with_cuda(to, from, size);
  } else {
    std::memcpy(to, from, size);
  }
}

void Buffers::reset() {
  for (std::uint32_t queue = 0; queue < spec_.queues; ++queue) {
    const Parts<Span, Signal> mine = own(queue);
    for (std::uint64_t offset = 0; offset < area_size_; offset += kChunk) {
      const auto source = image(Stage::before, Area::source, queue, offset);
      const auto target = image(Stage::before, Area::target, queue, offset);
      copy(mine.source.data() + offset, source.data(), source.size() * kWord);
      copy(mine.target.data() + offset, target.data(), target.size() * kWord);
    }
    constexpr std::uint64_t kZero = 0;
    for (const Signal& signal : {mine.progress, mine.ready, mine.done, mine.release}) {
      copy(signal.word.data(), &kZero, kWord);
    }
  }
}

void Buffers::verify_area(Area area, std::uint32_t queue) const {
  const Span span = area == Area::source ? own(queue).source : own(queue).target;
  for (std::uint64_t offset = 0; offset < area_size_; offset += kChunk) {
    const auto words = image(Stage::after, area, queue, offset);
    const auto expected = std::as_bytes(std::span(words));
    std::vector<std::byte> found(expected.size());
    copy(found.data(), span.data() + offset, found.size());
    if (std::memcmp(found.data(), expected.data(), found.size()) == 0) continue;
    const auto [got, wanted] = std::ranges::mismatch(found, expected);
    throw Error(fmt::format("wrong data: byte {} of the {} of queue {} is {:#04x}, not {:#04x}",
                            offset + (got - found.begin()),
                            area == Area::source ? "source" : "target", queue,
                            std::to_integer<int>(*got), std::to_integer<int>(*wanted)));
  }
}

void Buffers::verify() const {
  const bool signalled =
      spec_.writes_round_numbers() || (spec_.signal != SignalAction::none && arriving_bytes() != 0);
  const std::uint64_t wanted = signalled ? spec_.operations() : 0;
  for (std::uint32_t queue = 0; queue < spec_.queues; ++queue) {
    verify_area(Area::source, queue);
    verify_area(Area::target, queue);
    std::uint64_t progress = 0;
    copy(&progress, own(queue).progress.word.data(), kWord);
    if (progress != wanted) {
      throw Error(
          fmt::format("wrong data: the signal of queue {} is {}, not {}", queue, progress, wanted));
    }
  }
}

}  // namespace wv::cli
