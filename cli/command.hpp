// How a command describes itself, so that only main.cpp compiles the flag parser.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace wv::cli {

struct Flag {
  enum class Takes : std::uint8_t { nothing, one, several };

  const char* name;  ///< "--read", or "FILE" for words that stand alone.
  Takes takes;
  const char* form;
  const char* help;
};

/// The values of each flag that was given, by its name, as typed and in order.
using GivenFlags = std::map<std::string, std::vector<std::string>, std::less<>>;

struct Command {
  const char* name;
  const char* help;
  std::vector<Flag> flags;
  void (*run)(const GivenFlags& given);
};

}  // namespace wv::cli
