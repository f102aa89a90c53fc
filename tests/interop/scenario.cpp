#include "interop/scenario.hpp"

#include <algorithm>
#include <cstring>
#include <random>

namespace wv::interop {
namespace {

using Bytes = std::vector<std::byte>;

std::string name_of(Kind kind) {
  if (kind == Kind::send) return "send";
  if (kind == Kind::write) return "write";
  return kind == Kind::read ? "read" : "atomic";
}

void copy(Bytes& to, const Segments& targets, const Bytes& from, const Segments& sources) {
  Bytes message;
  for (const Segment& source : sources) {
    const auto bytes = std::span(from).subspan(source.offset, source.size);
    message.insert(message.end(), bytes.begin(), bytes.end());
  }
  std::span<const std::byte> rest(message);
  for (const Segment& target : targets) {
    const std::size_t size = std::min<std::size_t>(target.size, rest.size());
    if (size != 0) std::memcpy(&to[target.offset], rest.data(), size);
    rest = rest.subspan(size);
  }
}

std::uint64_t word_at(const Bytes& memory, std::uint64_t offset) {
  std::uint64_t word = 0;
  std::memcpy(&word, &memory[offset], sizeof word);
  return word;
}

void set_word(Bytes& memory, std::uint64_t offset, std::uint64_t word) {
  std::memcpy(&memory[offset], &word, sizeof word);
}

}  // namespace

// Each segment is used once, at an odd alignment, between gaps that must stay as they are.
Segment Scenario::take(std::uint64_t size) {
  const Segment segment{taken_ + 5, size};
  taken_ = segment.offset + size;
  return segment;
}

Segment Scenario::take_word() {
  const Segment word{(taken_ + 15) / 8 * 8, 8};
  taken_ = word.offset + word.size;
  zeroed_words_.push_back(word.offset);
  return word;
}

Segments Scenario::take_list(const std::vector<std::uint64_t>& sizes) {
  Segments segments;
  segments.reserve(sizes.size());
  for (const std::uint64_t size : sizes) segments.push_back(take(size));
  return segments;
}

Request Scenario::transfer(Kind kind, const std::vector<std::uint64_t>& sizes) {
  Request request{.kind = kind, .local = take_list(sizes)};
  const std::uint64_t size = total_size(request.local);
  if (kind != Kind::send) {
    request.remote = {take(size)};
  } else if (sizes.size() > 1) {
    request.remote = take_list({size / 3, 2, size});  // Cut elsewhere, and with room to spare.
  } else {
    request.remote = {take(size + 3)};
  }
  return request;
}

void Scenario::add_transfers(std::uint64_t mtu) {
  const std::vector<std::uint64_t> sizes = {0,   1,       2,       3,          mtu - 1,
                                            mtu, mtu + 1, 2 * mtu, 5 * mtu + 7};
  for (const Kind kind : {Kind::send, Kind::write, Kind::read}) {
    const std::string name = name_of(kind);
    Step plain{name + "s of many sizes", {}};
    for (const std::uint64_t size : sizes) plain.requests.push_back(transfer(kind, {size}));
    steps_.push_back(plain);
    steps_.push_back({name + " of more than a batch", {transfer(kind, {70 * mtu + 3})}});
    steps_.push_back(
        {name + " with a scatter list", {transfer(kind, {1, mtu + 2, 7, 2 * mtu - 9})}});
    if (kind == Kind::read) continue;

    Step immediate{name + "s with an immediate", {}};
    for (const std::uint64_t size : sizes) {
      immediate.requests.push_back(transfer(kind, {size}));
      immediate.requests.back().immediate = static_cast<std::uint32_t>(0xa1b20000 + size);
    }
    steps_.push_back(immediate);

    Step inlined{"inline " + name + "s", {}};
    for (const std::uint64_t size : {1U, 61U, 256U}) {
      inlined.requests.push_back(transfer(kind, {size}));
      inlined.requests.back().is_inline = true;
    }
    steps_.push_back(inlined);

    Request early = transfer(kind, {2 * mtu + 1});
    early.immediate = 7;
    steps_.push_back({name + " before its receive", {early}, true});
  }
}

void Scenario::add_atomics() {
  constexpr std::uint64_t kFirst = 0x0102030405060708;
  const Segment word = take_word();
  const auto atomic = [&](Kind kind, std::uint64_t operand, std::uint64_t compare = 0) {
    return Request{.kind = kind,
                   .local = {take_word()},
                   .remote = {word},
                   .operand = operand,
                   .compare = compare};
  };
  steps_.push_back({"compare-swaps that match and that do not",
                    {atomic(Kind::compare_swap, kFirst, 0), atomic(Kind::compare_swap, 1, 0),
                     atomic(Kind::compare_swap, ~kFirst, kFirst)}});
  Step adds{"more fetch-adds than may be outstanding", {}};
  for (std::uint64_t i = 1; i <= 40; ++i)
    adds.requests.push_back(atomic(Kind::fetch_add, kFirst * i));
  steps_.push_back(adds);
}

void Scenario::add_signals(std::uint64_t mtu) {
  for (const bool add : {true, false}) {
    const std::uint64_t word = take_word().offset;
    Step step{add ? "writes, then add" : "writes, then set", {}};
    for (const std::uint64_t size : {std::uint64_t{0}, std::uint64_t{9}, 3 * mtu + 1}) {
      step.requests.push_back(transfer(Kind::write, {size}));
      step.requests.back().notice = Notice{word, (size << 32) + 1, add};
    }
    steps_.push_back(step);
  }
}

void Scenario::fill_memory() {
  std::mt19937_64 random(taken_);
  for (Bytes* memory : {&requester_, &responder_}) {
    memory->resize((taken_ / 8 + 8) * 8);
    for (std::size_t at = 0; at < memory->size(); at += 8) set_word(*memory, at, random());
  }
  for (const std::uint64_t offset : zeroed_words_) set_word(responder_, offset, 0);
}

Scenario Scenario::every_operation(std::uint32_t mtu) {
  Scenario scenario;
  scenario.add_transfers(mtu);
  scenario.add_atomics();
  scenario.add_signals(mtu);
  scenario.fill_memory();
  return scenario;
}

Scenario Scenario::bad_key(Kind kind) {
  Scenario scenario;
  const Request request{.kind = kind,
                        .local = {scenario.take_word()},
                        .remote = {scenario.take_word()},
                        .operand = 1,
                        .bad_key = true};
  scenario.steps_.push_back({name_of(kind) + " with a bad key", {request}});
  scenario.fill_memory();
  return scenario;
}

void Scenario::apply(const Request& request) {
  if (request.bad_key) return;
  if (request.kind == Kind::send || request.kind == Kind::write) {
    copy(responder_, request.remote, requester_, request.local);
  } else {
    copy(requester_, request.local, responder_, request.remote);
  }
  const std::uint64_t at = request.remote.front().offset;
  if (request.kind == Kind::fetch_add) {
    set_word(responder_, at, word_at(responder_, at) + request.operand);
  } else if (request.kind == Kind::compare_swap && word_at(responder_, at) == request.compare) {
    set_word(responder_, at, request.operand);
  }
  if (const auto& notice = request.notice) {
    set_word(responder_, notice->offset,
             notice->value + (notice->add ? word_at(responder_, notice->offset) : 0));
  }
}

}  // namespace wv::interop
