#include "sim/values.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace wv::cli::simulator {
namespace {

constexpr std::string_view kRatePrefixes = "kmgt";
constexpr auto kRateEndings =
    std::to_array<std::string_view>({"", "b", "b/s", "bps", "bit", "bit/s", "bits/s", "be"});

}  // namespace

double parse_rate(std::string_view flag, std::string_view text) {
  const std::string_view typed = base::trim(text);
  double number = 0;
  const auto [end, error] = std::from_chars(typed.data(), typed.data() + typed.size(), number);
  const std::string_view unit =
      base::trim(typed.substr(static_cast<std::size_t>(end - typed.data())));
  const std::string lower = base::to_lower(unit);
  const std::size_t prefix = lower.empty() ? std::string_view::npos : kRatePrefixes.find(lower[0]);
  if (error != std::errc() || prefix == std::string_view::npos ||
      std::ranges::count(kRateEndings, lower.substr(1)) == 0) {
    base::fail("{}: {} is not a rate. Write it like 40Gb/s, 40G or 100Mbit/s.", flag,
               base::quote(text));
  }
  if (unit.ends_with("B") || unit.ends_with("B/s") || unit.ends_with("Bps")) {
    base::fail("{}: {} is in bytes. Give bits a second, like 40Gb/s.", flag, base::quote(text));
  }
  const double bits = number * std::pow(1000.0, static_cast<double>(prefix + 1));
  if (std::isnan(bits) || bits < 10e6 || bits > 3.2e12) {
    base::fail("{}: {} is out of range. Give a rate from 10Mb/s to 3.2Tb/s.", flag,
               base::quote(text));
  }
  return bits / 8;
}

std::string format_rate(double bytes_per_second) {
  const double bits = 8 * bytes_per_second;
  if (bits >= 1e12) return fmt::format("{:.4g} Tb/s", bits / 1e12);
  if (bits >= 1e9) return fmt::format("{:.4g} Gb/s", bits / 1e9);
  return fmt::format("{:.4g} Mb/s", bits / 1e6);
}

Duration parse_time(std::string_view flag, std::string_view text, Duration least, Duration most) {
  const Duration time = base::parse_duration(flag, text);
  if (time < least || time > most) {
    base::fail("{}: {} is out of range. Give a time from {} to {}.", flag, base::quote(text),
               base::format_duration(least), base::format_duration(most));
  }
  return time;
}

std::vector<std::uint32_t> parse_counts(std::string_view flag, std::string_view text,
                                        std::uint32_t least, std::uint32_t most) {
  std::vector<std::uint32_t> counts;
  for (const std::string_view item : base::split(text, ',')) {
    const std::size_t dash = item.find('-', 1);
    const std::uint64_t first = base::parse_count(flag, item.substr(0, dash), least, most);
    const std::uint64_t last = dash == std::string_view::npos
                                   ? first
                                   : base::parse_count(flag, item.substr(dash + 1), least, most);
    if (last < first) {
      base::fail("{}: the range {} runs backwards; put the smaller value first", flag,
                 base::quote(item));
    }
    for (auto count = static_cast<std::uint32_t>(first); count <= last; ++count) {
      if (std::ranges::count(counts, count) == 0) counts.push_back(count);
    }
  }
  if (counts.empty()) base::fail("{}: give a number, several with commas, or a range", flag);
  return counts;
}

std::size_t parse_name(std::string_view flag, std::string_view text,
                       std::span<const std::string_view> names) {
  const auto letters = [](std::string_view name) {
    std::string lower = base::to_lower(base::trim(name));
    std::erase_if(lower, [](char letter) { return letter == '-' || letter == '_'; });
    return lower;
  };
  const auto found = std::ranges::find(names, letters(text), letters);
  if (found == names.end()) {
    base::fail("{}: {} is not one of {}", flag, base::quote(text), fmt::join(names, ", "));
  }
  return static_cast<std::size_t>(found - names.begin());
}

}  // namespace wv::cli::simulator
