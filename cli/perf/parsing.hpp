// Choices, lists and ranges in the flags of `perf`. Each throws an `Error` that names the flag.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "base/text.hpp"
#include "perf/case.hpp"
#include "perf/flags.hpp"
#include "warpverbs/error.hpp"

namespace wv::cli::parsing {

inline std::string word(std::string_view text) {
  std::string lower = base::to_lower(base::trim(text));
  std::ranges::replace(lower, '_', '-');
  return lower;
}

template <class Enum>
Enum parse_choice(std::string_view flag, std::string_view text) {
  const auto names = names_of(Enum{});
  const auto found = std::ranges::find(names, word(text));
  if (found == names.end()) {
    throw Error(
        fmt::format("{}: {} is not one of {}", flag, base::quote(text), fmt::join(names, ", ")));
  }
  return static_cast<Enum>(found - names.begin());
}

template <class Enum>
Enum choice_or(std::string_view flag, const PerfFlags::Text& text, Enum fallback) {
  return text ? parse_choice<Enum>(flag, *text) : fallback;
}

inline std::vector<std::string_view> items(std::string_view flag, std::string_view text) {
  auto pieces = base::split(text, ',');
  if (pieces.empty()) throw Error(fmt::format("{}: give a value, or several with commas", flag));
  return pieces;
}

/// Values with commas between them, where "a-b" doubles from a for as long as it stays within b.
template <class Parse>
std::vector<std::uint64_t> parse_sweep(std::string_view flag, std::string_view text, Parse parse,
                                       std::uint64_t most) {
  std::vector<std::uint64_t> values;
  for (const std::string_view item : items(flag, text)) {
    const std::size_t dash = item.find('-', 1);
    const std::uint64_t first = parse(flag, item.substr(0, dash), 1, most);
    const std::uint64_t last =
        dash == std::string_view::npos ? first : parse(flag, item.substr(dash + 1), 1, most);
    if (last < first) {
      throw Error(fmt::format("{}: the range {} runs backwards; put the smaller value first", flag,
                              base::quote(item)));
    }
    for (std::uint64_t value = first; value <= last; value *= 2) values.push_back(value);
  }
  return values;
}

inline std::vector<From> parse_from(std::string_view text) {
  std::vector<From> posters;
  for (const std::string_view item : items("--from", text)) {
    const From from = parse_choice<From>("--from", item);
    if (std::ranges::count(posters, from) == 0) posters.push_back(from);
  }
  return posters;
}

}  // namespace wv::cli::parsing
