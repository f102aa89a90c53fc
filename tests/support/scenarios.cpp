#include "support/scenarios.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace wv::test {
namespace {

/// Round what fits in a job, a descriptor, one thread's copy, an inline post and a packet.
constexpr std::array<std::uint64_t, 33> kBoundaries = {
    0,    1,    3,    7,    8,    9,    15,   16,   17,    31,    47,
    48,   49,   63,   64,   65,   127,  128,  129,  255,   256,   257,
    1023, 1025, 4080, 4095, 4096, 4097, 8192, 8193, 12345, 65537, 300001};
constexpr std::array<std::pair<std::size_t, std::size_t>, 7> kAlignments = {
    {{0, 0}, {0, 1}, {1, 0}, {3, 3}, {5, 11}, {8, 8}, {15, 8}}};

enum class Verb : std::uint8_t {
  write,
  write_inline,
  write_immediate,
  read,
  send,
  send_inline,
  send_immediate
};
constexpr std::array kVerbNames = {"write", "write_inline", "write with immediate", "read",
                                   "send",  "send_inline",  "send with immediate"};
constexpr std::size_t kGuard = 32;
constexpr std::size_t kBatchSize = 37;
constexpr Word kTopBit = Word{1} << 63;  // Rings borrow this bit of every word.

enum SignalUse : std::uint8_t { kAdded, kSet, kDone };

/// Both sides lay their targets out alike, so what one sends is also what it expects.
class Exchange {
 public:
  Exchange(Side& side, Poster poster) : side_(side), poster_(poster), script_(side.queue) {}

  Script write(const Sweep& sweep) {
    std::vector<Operation> singly = transfers(sweep, "posted singly");
    add_words(singly);
    std::vector<Operation> batched = transfers(sweep, "in a batch");
    add_words(batched);
    post_singly(singly);
    post_in_batches(batched);
    for (std::size_t i = 0; i < receives_.size(); ++i) {
      script_.add({.action = i % 2 == 0 ? Action::wait_receive : Action::poll_receive,
                   .value = receives_.size() - 1 - i,
                   .expected = receives_[i]});
    }
    script_.wait_all().post(op::signal(then_set(side_.peer.signal(kDone), 1))).wait();
    script_.wait(side_.signal(kDone), 1);
    expect_signal(kAdded, added_);
    expect_signal(kSet, set_);
    return script_;
  }

 private:
  /// A place in the target with poison on either side.
  std::size_t take(std::size_t size, std::size_t alignment) {
    const std::size_t offset = (used_ + kGuard + 15) / 16 * 16 + alignment;
    used_ = offset + size;
    return offset;
  }

  /// It has reached `value`, and no more.
  void expect_signal(SignalUse use, Word value) {
    script_.wait(side_.signal(use), value);
    script_.wait(side_.signal(use), value + 1).within(Timeout::seconds(0)).gives(Status::timeout);
  }

  Extras next_extras() {
    ++count_;
    const Extras fence = count_ % 11 == 0 ? fenced() : Extras();
    if (count_ % 5 == 0) {
      added_ += 3;
      return fence | then_add(side_.peer.signal(kAdded), 3);
    }
    if (count_ % 5 != 2) return fence;
    set_ = kTopBit + count_;
    return fence | then_set(side_.peer.signal(kSet), set_);
  }

  std::vector<Operation> transfers(const Sweep& sweep, const char* style) {
    const std::uint64_t inline_limit =
        poster_ == Poster::cpu ? kMaxInlineSize : kMaxDeviceInlineSize;
    std::vector<Operation> operations;
    for (const std::uint64_t size : kBoundaries) {
      if (size > sweep.largest) break;
      ++turn_;
      for (std::size_t i = 0; i < kVerbNames.size() * sweep.alignments; ++i) {
        const std::size_t number = i / sweep.alignments;
        const auto verb = static_cast<Verb>(number);
        const bool is_inline = verb == Verb::write_inline || verb == Verb::send_inline;
        if (is_inline && size > inline_limit) continue;
        const auto [source_shift, target_shift] = kAlignments[(turn_ + i) % kAlignments.size()];
        const std::size_t from = count_ % 1021 * 16 + source_shift;
        const std::size_t to = take(size, target_shift);
        operations.push_back(transfer(verb, to, from, size));
        side_.expect(to, size, side_.peer.seed, from,
                     fmt::format("{} {} from offset {}", kVerbNames[number], style, from));
      }
    }
    return operations;
  }

  Operation transfer(Verb verb, std::size_t to, std::size_t from, std::uint64_t size) {
    Extras extras = next_extras();
    Received received{.was_write = verb == Verb::write_immediate, .size = size};
    if (verb == Verb::write_immediate || verb == Verb::send_immediate) {
      received.has_immediate = true;
      received.immediate = static_cast<std::uint32_t>(pattern_word(1, count_));
      extras = extras | with_immediate(received.immediate);
    }
    // Some targets reach into the guard, which must stay as it is.
    const std::uint64_t room = size + count_ % 3 * 5;
    if (received.was_write) {
      script_.receive(count_ % 2 == 0 ? Span() : side_.target.span(take(8, 0), 8));
      receives_.push_back(received);
    } else if (verb >= Verb::send) {
      script_.receive(side_.target.span(to, room));
      receives_.push_back(received);
    }
    const Span source = side_.source.span(from, size);
    const std::byte* bytes = side_.inline_source(poster_) + from % Side::kMirrorSize;
    RemoteSpan target = side_.peer.target.subspan(to, room);
    // With unknown bounds a long write travels as one message of many packets.
    if (count_ % 2 == 0) target = RemoteSpan(target.address(), target.size(), target.key());
    switch (verb) {
      case Verb::write:
      case Verb::write_immediate:
        return op::write(target, source, extras);
      case Verb::write_inline:
        return op::write_inline(target, bytes, size, extras);
      case Verb::read:
        return op::read(side_.target.span(to, room), side_.peer.source.subspan(from, size), extras);
      case Verb::send_inline:
        return op::send_inline(bytes, size, extras);
      default:
        return op::send(source, extras);
    }
  }

  /// Atomics on one word, each of which returns what the one before left, and a bare signal.
  void add_words(std::vector<Operation>& operations) {
    const std::size_t offset = take(8, 8);
    const RemoteSpan word = side_.peer.target.subspan(offset, 8);
    Word value = kPoisonWord;
    const auto result = [&](std::size_t alignment, const char* what) {
      const std::size_t at = take(8, alignment);
      side_.expect_word(at, value, fmt::format("the old value of {}", what));
      return side_.target.span(at, 8);
    };
    operations.push_back(op::fetch_add({}, word, 5, next_extras()));
    value += 5;
    for (const std::size_t alignment : {0, 3, 8}) {
      const Word operand = pattern_word(2, count_) | kTopBit;
      operations.push_back(
          op::fetch_add(result(alignment, "fetch_add"), word, operand, next_extras()));
      value += operand;
      operations.push_back(op::compare_swap(result(alignment, "a compare_swap that misses"), word,
                                            value ^ kTopBit, 0, next_extras()));
      operations.push_back(op::compare_swap(result(alignment, "compare_swap"), word, value,
                                            ~operand, next_extras()));
      value = ~operand;
    }
    side_.expect_word(offset, value, "the word of the atomics");
    added_ += 1;
    operations.push_back(op::signal(then_add(side_.peer.signal(kAdded), 1)));
  }

  void post_singly(const std::vector<Operation>& operations) {
    constexpr std::array kWaits = {Action::wait, Action::poll, Action::wait_all};
    constexpr std::size_t kWaitEvery = 23;
    for (std::size_t i = 0; i < operations.size(); ++i) {
      const Operation& operation = operations[i];
      const bool on_stack = operation.is_inline && operation.size() <= kStackPayload && i % 2 == 0;
      script_.add(
          {.action = on_stack ? Action::post_from_stack : Action::post, .operation = operation});
      if (i % kWaitEvery == 0) script_.add({.action = kWaits[i / kWaitEvery % kWaits.size()]});
    }
  }

  void post_in_batches(const std::vector<Operation>& operations) {
    for (std::size_t first = 0; first < operations.size(); first += kBatchSize) {
      const auto count =
          static_cast<std::uint32_t>(std::min(kBatchSize, operations.size() - first));
      std::vector<Slot> slots;
      for (std::uint32_t i = count; i-- > 0;) slots.push_back({i, operations[first + i]});
      const std::size_t number = first / kBatchSize;
      script_.batch(number % 2 == 0 ? Action::batch : Action::parallel_batch, count, slots);
      if (number % 3 == 0) script_.wait();
    }
  }

  Side& side_;
  Poster poster_;
  Script script_;
  std::vector<Received> receives_;
  std::size_t used_ = 0;
  std::size_t turn_ = 0;
  std::uint64_t count_ = 0;
  Word added_ = 0;
  Word set_ = 0;
};

}  // namespace

Layout with_room_for(const Sweep& sweep, Layout layout) {
  const std::size_t repeats = 2 * kVerbNames.size() * sweep.alignments;
  layout.size = Side::kMirrorSize;
  for (const std::uint64_t size : kBoundaries) {
    if (size <= sweep.largest) layout.size += repeats * (size + 4 * kGuard);
  }
  layout.options.receive_depth = static_cast<std::uint32_t>(repeats * kBoundaries.size());
  return layout;
}

Script every_operation(Side& side, Poster poster, const Sweep& sweep) {
  return Exchange(side, poster).write(sweep);
}

Script signalled_rounds(Side& side, std::uint32_t rounds) {
  constexpr std::array<std::uint64_t, 9> kRoundSizes = {8,    33,   64,   100,  128,
                                                        1000, 4096, 4097, 13001};
  constexpr std::size_t kStride = 1U << 14;
  Script script(side.queue);
  for (std::uint64_t round = 1; round <= rounds; ++round) {
    const std::uint64_t size = kRoundSizes[round % kRoundSizes.size()];
    // A half is written again only after its reader's next signal, which follows its check.
    const std::size_t to = round % 2 * kStride + round / 2 % 2 * 3;
    const Span source = side.source.span(round % 5, size);
    const RemoteSignal ready = side.peer.signal(0);
    script.fill(source, 4 * round + side.seed);
    script.post(op::write(side.peer.target.subspan(to, size), source,
                          round % 7 < 4 ? then_add(ready, 1) : then_set(ready, round)));
    script.wait(side.signal(0), round);
    script.check(side.target.span(to, size), 4 * round + side.peer.seed);
    script.wait();
  }
  return script;
}

}  // namespace wv::test
