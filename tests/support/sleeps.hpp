#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <string_view>

namespace wv::test {

/// How often each of the process's threads of that name has gone to sleep, by its ID.
inline std::map<std::string, std::uint64_t> sleeps_of(std::string_view name) {
  std::map<std::string, std::uint64_t> found;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(thread.path() / "status");
    std::string word;
    if (!(status >> word >> word) || word != name) continue;
    while (status >> word && word != "voluntary_ctxt_switches:") continue;
    if (std::uint64_t sleeps = 0; status >> sleeps) found[thread.path().filename()] = sleeps;
  }
  return found;
}

}  // namespace wv::test
