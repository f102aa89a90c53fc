#include "stat/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

namespace wv::cli {
namespace {

/// Not a control, a line separator, or a change of the direction of writing.
bool is_printable(char32_t code) {
  const auto within = [code](char32_t first, char32_t last) {
    return code >= first && code <= last;
  };
  return within(0x20, 0x10ffff) && !within(0x7f, 0x9f) && code != 0x61c &&
         !within(0x200e, 0x200f) && !within(0x2028, 0x202e) && !within(0x2066, 0x2069) &&
         !within(0xd800, 0xdfff);
}

/// The bytes of the first character, or zero if it is malformed or not printable.
std::size_t printable_length(std::string_view text) {
  constexpr std::array<char32_t, 5> kLeastOfLength = {0, 0, 0x80, 0x800, 0x10000};
  const auto first = static_cast<unsigned char>(text[0]);
  const auto length = static_cast<std::size_t>(std::countl_one(first));
  if (length == 0) return is_printable(first) ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t code = first & (0x7fU >> length);
  for (const char letter : text.substr(1, length - 1)) {
    const auto next = static_cast<unsigned char>(letter);
    if (next >> 6 != 2) return 0;
    code = code << 6 | (next & 0x3fU);
  }
  return code >= kLeastOfLength.at(length) && is_printable(code) ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    shown += length != 0 ? std::string(text.substr(0, length))
                         : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return shown;
}

Rates::Rates(const ProcessSample& before, const ProcessSample& after, const std::string& name) {
  const auto earlier = before.nics.find(name);
  const std::uint64_t now = after.nics.at(name).nanoseconds;
  if (earlier == before.nics.end() || now <= earlier->second.nanoseconds) return;
  before_ = &earlier->second;
  seconds_ = static_cast<double>(now - before_->nanoseconds) / 1e9;
}

std::optional<double> Rates::seconds() const {
  return before_ != nullptr ? std::optional(seconds_) : std::nullopt;
}

std::optional<double> Rates::per_second(const nic::QueueSample& queue,
                                        std::uint64_t QueueCounters::*counter) const {
  if (before_ == nullptr) return std::nullopt;
  const auto earlier =
      std::ranges::lower_bound(before_->queues, queue.serial, {}, &nic::QueueSample::serial);
  const bool is_new = earlier == before_->queues.end() || earlier->serial != queue.serial;
  const std::uint64_t start = is_new ? 0 : earlier->counters.*counter;
  const std::uint64_t end = queue.counters.*counter;
  // A count that fell was reset.
  return static_cast<double>(end >= start ? end - start : end) / seconds_;
}

}  // namespace wv::cli
