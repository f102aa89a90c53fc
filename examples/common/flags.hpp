// Just enough of a command line.
#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

/// Each call takes its flag out, and throws for a bad value.
class Flags {
 public:
  Flags(int argc, char** argv) : words_(argv + 1, argv + argc) {}

  bool has(const std::string& name) { return std::erase(words_, name) != 0; }

  std::optional<std::string> text(const std::string& name) {
    const auto at = std::ranges::find(words_, name);
    if (at == words_.end()) return std::nullopt;
    if (at + 1 == words_.end()) throw std::invalid_argument(name + " needs a value");
    std::string value = at[1];
    words_.erase(at, at + 2);
    return value;
  }

  int number(const std::string& name, int fallback, int least, int most) {
    const std::optional<std::string> value = text(name);
    return value ? parse_number(name, *value, least, most) : fallback;
  }

  static int parse_number(const std::string& name, const std::string& value, int least, int most) {
    int number = 0;
    const char* end = value.data() + value.size();
    const auto [stop, error] = std::from_chars(value.data(), end, number);
    if (error == std::errc() && stop == end && number >= least && number <= most) return number;
    throw std::invalid_argument(name + " takes a whole number from " + std::to_string(least) +
                                " to " + std::to_string(most) + ", not '" + value + "'");
  }

  /// Throws if any word is left.
  void finish() const {
    if (!words_.empty()) throw std::invalid_argument("unexpected '" + words_[0] + "'; see --help");
  }

 private:
  std::vector<std::string> words_;
};
