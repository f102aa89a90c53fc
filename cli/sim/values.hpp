// The kinds of value that only `warpverbs sim` reads. Errors start with the flag's name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"

namespace wv::cli::simulator {

/// Bytes a second, from bits: "40Gb/s", "40G", "100 Mbit/s", "2.5Gbps".
double parse_rate(std::string_view flag, std::string_view text);
std::string format_rate(double bytes_per_second);

Duration parse_time(std::string_view flag, std::string_view text, Duration least, Duration most);

/// "8", "2,4,8" or "2-19", which has every number between.
std::vector<std::uint32_t> parse_counts(std::string_view flag, std::string_view text,
                                        std::uint32_t least, std::uint32_t most);

/// Which of the names it is.
std::size_t parse_name(std::string_view flag, std::string_view text,
                       std::span<const std::string_view> names);

}  // namespace wv::cli::simulator
