#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "base/fail.hpp"

namespace wv::base {
namespace {

constexpr std::string_view kWhiteSpace = " \t\r\n\v\f";

struct Unit {
  std::string_view name;
  double scale;
};

// In order of scale. The first name of each scale is the one that is printed.
constexpr auto kSizeUnits = std::to_array<Unit>({{"B", 1},
                                                 {"", 1},
                                                 {"bytes", 1},
                                                 {"KiB", 0x1p10},
                                                 {"k", 0x1p10},
                                                 {"Ki", 0x1p10},
                                                 {"kB", 0x1p10},
                                                 {"MiB", 0x1p20},
                                                 {"M", 0x1p20},
                                                 {"Mi", 0x1p20},
                                                 {"MB", 0x1p20},
                                                 {"GiB", 0x1p30},
                                                 {"G", 0x1p30},
                                                 {"Gi", 0x1p30},
                                                 {"GB", 0x1p30}});
constexpr auto kTimeUnits = std::to_array<Unit>(
    {{"ns", 1},        {"us", 1e3},       {"\u00b5s", 1e3}, {"\u03bcs", 1e3},  {"ms", 1e6},
     {"s", 1e9},       {"", 1e9},         {"sec", 1e9},     {"second", 1e9},   {"seconds", 1e9},
     {"min", 60e9},    {"m", 60e9},       {"minute", 60e9}, {"minutes", 60e9}, {"h", 3600e9},
     {"hour", 3600e9}, {"hours", 3600e9}, {"d", 86400e9},   {"day", 86400e9},  {"days", 86400e9}});
constexpr auto kProbabilityUnits = std::to_array<Unit>({{"%", 0.01}, {"", 1}});

// A finite number that is not negative, times the unit after it.
std::optional<double> read_quantity(std::string_view text, std::span<const Unit> units) {
  text = trim(text);
  if (text.starts_with('-')) return std::nullopt;
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || !std::isfinite(number)) return std::nullopt;
  const std::string name = to_lower(trim(text.substr(static_cast<std::size_t>(end - text.data()))));
  for (const Unit& unit : units) {
    if (to_lower(unit.name) == name) return number * unit.scale;
  }
  return std::nullopt;
}

std::string format_quantity(double amount, std::span<const Unit> units) {
  Unit best = units.front();
  for (const Unit& unit : units) {
    if (unit.scale > best.scale && unit.scale <= std::abs(amount)) best = unit;
  }
  return fmt::format("{} {}", std::round(amount / best.scale * 100) / 100, best.name);
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    if (const auto piece = trim(text.substr(0, end)); !piece.empty()) pieces.push_back(piece);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 100;
  std::string quoted = "\"";
  for (const char letter : text.substr(0, kLongest)) {
    const auto code = static_cast<unsigned char>(letter);
    if (code >= 0x20 && code < 0x7f) {
      quoted += letter;
    } else {
      quoted += fmt::format("\\x{:02x}", code);
    }
  }
  return quoted + (text.size() > kLongest ? "...\"" : "\"");
}

std::uint64_t parse_count(std::string_view what, std::string_view text, std::uint64_t least,
                          std::uint64_t most) {
  const std::string_view digits = trim(text);
  const char* const first = digits.data();
  const char* const last = first + digits.size();
  std::uint64_t count = 0;
  const auto [end, error] = std::from_chars(first, last, count);
  if (error != std::errc() || end != last || count < least || count > most) {
    fail("{}: {} is not a whole number from {} to {}.", what, quote(text), least, most);
  }
  return count;
}

std::uint64_t parse_size(std::string_view what, std::string_view text, std::uint64_t least,
                         std::uint64_t most) {
  const std::optional<double> bytes = read_quantity(text, kSizeUnits);
  // "0.1M" is rounded, but "1.5" alone is more likely to have lost its unit.
  const bool part_of_a_byte =
      bytes && *bytes != std::floor(*bytes) && text.find_first_of("kKmMgG") == std::string::npos;
  if (!bytes || part_of_a_byte) {
    fail("{}: {} is not a size. Write it like 4096, 4k or 1.5MiB.", what, quote(text));
  }
  const double rounded = std::round(*bytes);
  constexpr double kLargestExact = 0x1p53;
  if (rounded >= kLargestExact || static_cast<std::uint64_t>(rounded) < least ||
      static_cast<std::uint64_t>(rounded) > most) {
    fail("{}: {} is out of range. Give a size from {} to {}.", what, quote(text),
         format_size(least), format_size(most));
  }
  return static_cast<std::uint64_t>(rounded);
}

std::chrono::nanoseconds parse_duration(std::string_view what, std::string_view text) {
  const std::optional<double> nanoseconds = read_quantity(text, kTimeUnits);
  if (!nanoseconds) {
    fail("{}: {} is not a time. Write it like 250ms, 2.5s or 5min.", what, quote(text));
  }
  // Half the clock's range, so that adding it to the present cannot overflow.
  if (*nanoseconds >= 0x1p62) {
    fail("{}: {} is too long. Give a time like 250ms, 2.5s or 5min.", what, quote(text));
  }
  return std::chrono::nanoseconds(std::llround(*nanoseconds));
}

double parse_probability(std::string_view what, std::string_view text) {
  const std::optional<double> probability = read_quantity(text, kProbabilityUnits);
  if (!probability || *probability > 1) {
    fail("{}: {} is not a probability from 0 to 1. Write it like 0.01 or 1%.", what, quote(text));
  }
  return *probability;
}

std::string_view nearest(std::string_view text, std::span<const std::string_view> candidates) {
  // A name with a word added, as in "log_level", is many edits away but clearly meant.
  const auto rank = [text](std::string_view name) {
    const std::size_t edits = edit_distance(text, name);
    const bool inside = text.find(name) != std::string_view::npos;
    return std::pair(inside ? std::min<std::size_t>(edits, 3) : edits, edits);
  };
  const auto best = std::min_element(
      candidates.begin(), candidates.end(),
      [&rank](std::string_view left, std::string_view right) { return rank(left) < rank(right); });
  return best == candidates.end() ? std::string_view() : *best;
}

std::string format_size(std::uint64_t bytes) {
  return format_quantity(static_cast<double>(bytes), kSizeUnits);
}

std::string format_duration(std::chrono::nanoseconds time) {
  if (time.count() == 0) return "0 s";
  return format_quantity(static_cast<double>(time.count()), kTimeUnits);
}

}  // namespace wv::base
