// Values as people type them. Each parser ignores white space and letter case, and throws an
// `Error` that starts with `what` (a setting or a flag), quotes the text and shows a valid form.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace wv::base {

std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);

/// The trimmed pieces between separators, without empty ones.
std::vector<std::string_view> split(std::string_view text, char separator);

/// The text in quotes, cut short and with control characters escaped, for a message.
std::string quote(std::string_view text);

/// A whole number from `least` to `most`.
std::uint64_t parse_count(std::string_view what, std::string_view text, std::uint64_t least,
                          std::uint64_t most);

/// Bytes: "4096", "4k", "4 KiB", "1.5M". k, M and G are powers of 1024, with or without B or iB.
std::uint64_t parse_size(std::string_view what, std::string_view text, std::uint64_t least,
                         std::uint64_t most);

/// "250ms", "2.5 s", "10us", "5min", "1h". A bare number is seconds.
std::chrono::nanoseconds parse_duration(std::string_view what, std::string_view text);

/// From 0 to 1: "0.01", "1e-3" or "1%".
double parse_probability(std::string_view what, std::string_view text);

/// The candidate that was most likely meant by a mistyped `text`.
std::string_view nearest(std::string_view text, std::span<const std::string_view> candidates);

/// "512 B", "4 KiB", "1.5 MiB"; "250 ms", "2.5 s". Rounded to two decimals.
std::string format_size(std::uint64_t bytes);
std::string format_duration(std::chrono::nanoseconds time);

}  // namespace wv::base
