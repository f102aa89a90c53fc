#include "nic/sample.hpp"

#include <fmt/format.h>

#include <charconv>
#include <iterator>

#include "base/text.hpp"
#include "nic/counter_names.hpp"

namespace wv::nic {
namespace {

constexpr std::string_view kEndOfSample = "\nend\n";

// Each record's fields, for writing and for reading alike.

void each_nic_field(auto& nic, auto visit) {
  visit("nanoseconds", nic.nanoseconds);
  visit("address", nic.address);
  visit("path", nic.path);
  for (const auto& counter : kNicCounterNames) visit(counter.name, nic.counters.*counter.field);
}

void each_queue_field(auto& queue, auto visit) {
  visit("serial", queue.serial);
  visit("number", queue.number);
  visit("name", queue.name);
  visit("path", queue.path);
  visit("status", queue.status);
  visit("peer", queue.peer);
  visit("mtu", queue.mtu);
  for (const auto& counter : kQueueCounterNames) visit(counter.name, queue.counters.*counter.field);
}

void each_wait_field(auto& wait, auto visit) {
  visit("waiter", wait.waiter);
  visit("kind", wait.kind);
  visit("status", wait.status);
  visit("wanted", wait.wanted);
  visit("seen", wait.seen);
  visit("nanoseconds", wait.nanoseconds);
}

/// Leaves out what is zero or empty, which is most of a quiet queue.
struct FieldWriter {
  std::string& text;

  void operator()(std::string_view name, std::uint64_t value) const {
    if (value != 0) fmt::format_to(std::back_inserter(text), "\t{}={}", name, value);
  }
  void operator()(std::string_view name, std::string_view value) const {
    if (value.empty()) return;
    text.append("\t").append(name).append("=");
    for (const char letter : value.substr(0, kLongestSampleText)) {
      if (letter > ' ' && letter <= '~' && letter != '%') {
        text += letter;
      } else {
        text += fmt::format("%{:02x}", static_cast<unsigned char>(letter));
      }
    }
  }
};

template <class Number>
bool read_whole_number(std::string_view digits, Number& number, int radix) {
  const char* const first = digits.data();
  const char* const last = first + digits.size();
  const auto [end, error] = std::from_chars(first, last, number, radix);
  return error == std::errc() && end == last;
}

/// Stores one field's value in the member of that name.
struct FieldReader {
  std::string_view wanted;
  std::string_view text;
  bool& valid;

  void operator()(std::string_view name, std::uint64_t& value) const {
    if (name == wanted) valid &= read_whole_number(text, value, 10);
  }
  void operator()(std::string_view name, std::string& value) const {
    if (name != wanted) return;
    for (std::size_t i = 0; i < text.size(); ++i) {
      auto code = static_cast<unsigned char>(text[i]);
      if (code == '%') {
        valid &= i + 2 < text.size() && read_whole_number(text.substr(i + 1, 2), code, 16);
        i += 2;
      }
      value += static_cast<char>(code);
    }
  }
};

}  // namespace

std::string encode_sample(const NicSample& sample) {
  std::string text = "nic";
  const FieldWriter writer{text};
  const auto add_waits = [&](const std::vector<WaitSample>& waits) {
    for (const WaitSample& wait : waits) {
      text += "\nwait";
      each_wait_field(wait, writer);
    }
  };
  each_nic_field(sample, writer);
  add_waits(sample.waits);
  for (const QueueSample& queue : sample.queues) {
    text += "\nqueue";
    each_queue_field(queue, writer);
    add_waits(queue.waits);
  }
  text += kEndOfSample;
  return text;
}

std::optional<NicSample> decode_sample(std::string_view text) {
  bool valid = text.starts_with("nic") && text.ends_with(kEndOfSample);
  NicSample sample;
  for (const std::string_view line : base::split(text, '\n')) {
    const std::string_view record = line.substr(0, line.find('\t'));
    auto& waits = sample.queues.empty() ? sample.waits : sample.queues.back().waits;
    if (record == "wait") waits.emplace_back();
    if (record == "queue") sample.queues.emplace_back();
    for (const std::string_view field : base::split(line.substr(record.size()), '\t')) {
      const std::size_t equals = field.find('=');
      if (equals == std::string_view::npos) return std::nullopt;
      const FieldReader reader{field.substr(0, equals), field.substr(equals + 1), valid};
      if (record == "nic") each_nic_field(sample, reader);
      if (record == "queue") each_queue_field(sample.queues.back(), reader);
      if (record == "wait") each_wait_field(waits.back(), reader);
    }
  }
  if (!valid) return std::nullopt;
  return sample;
}

}  // namespace wv::nic
