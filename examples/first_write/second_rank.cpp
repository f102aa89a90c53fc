#include "second_rank.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <system_error>
#include <utility>

namespace {

constexpr const char* kJob = "first_write";

/// These variables are all that it takes to start a rank by hand.
std::vector<std::string> environment_of_rank_one(std::uint16_t port) {
  const std::vector<std::string> own{"WARPVERBS_RANK=1", "WARPVERBS_WORLD_SIZE=2",
                                     "WARPVERBS_RENDEZVOUS=127.0.0.1:" + std::to_string(port),
                                     std::string("WARPVERBS_JOB=") + kJob};
  std::vector<std::string> all = own;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view inherited = *entry;
    const std::string_view name = inherited.substr(0, inherited.find('=') + 1);
    if (std::ranges::none_of(own, [&](const std::string& set) { return set.starts_with(name); })) {
      all.emplace_back(inherited);
    }
  }
  return all;
}

pid_t spawn_self(char** arguments, std::vector<std::string> environment) {
  std::vector<char*> entries(environment.size() + 1, nullptr);
  std::ranges::transform(environment, entries.begin(),
                         [](std::string& text) { return text.data(); });
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe");
  pid_t process = 0;
  const int error =
      posix_spawn(&process, self.c_str(), nullptr, nullptr, arguments, entries.data());
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start rank 1");
  return process;
}

}  // namespace

SecondRank::~SecondRank() {
  if (process_ != 0) kill(process_, SIGTERM);
  wait();
}

void SecondRank::start_with(wv::WorldOptions& options, char** arguments) {
  options.size = 2;
  options.job = kJob;
  options.root = "127.0.0.1:0";
  options.on_listening = [this, arguments](std::uint16_t port) {
    process_ = spawn_self(arguments, environment_of_rank_one(port));
  };
}

bool SecondRank::wait() {
  const pid_t process = std::exchange(process_, 0);
  int status = 0;
  return process == 0 || (waitpid(process, &status, 0) == process && status == 0);
}
