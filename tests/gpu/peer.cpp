#include "gpu/peer.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "support/script.hpp"

namespace wv::test {
namespace {

constexpr const char* kSocketVariable = "GPU_TEST_PEER_SOCKET";

const char* inherited_socket() {
  return std::getenv(kSocketVariable);  // NOLINT(concurrency-mt-unsafe)
}

pid_t spawn_running_test(int socket) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::string filter = fmt::format("--gtest_filter={}.{}", test.test_suite_name(), test.name());
  std::string variable = fmt::format("{}={}", kSocketVariable, socket);
  std::array<char*, 3> arguments = {program.data(), filter.data(), nullptr};
  std::vector<char*> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    // A shard or a repeat count would change what the second process runs.
    if (!std::string_view(*entry).starts_with("GTEST_")) environment.push_back(*entry);
  }
  environment.insert(environment.end(), {variable.data(), nullptr});
  pid_t child = 0;
  const int error =
      posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(), environment.data());
  if (error != 0) throw std::system_error(error, std::generic_category(), "posix_spawn");
  return child;
}

}  // namespace

bool is_second_process() { return inherited_socket() != nullptr; }

Peer::Peer() {
  if (is_second_process()) {
    socket_ = base::FileDescriptor(std::stoi(inherited_socket()));
  } else {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) {
      throw std::system_error(errno, std::generic_category(), "socketpair");
    }
    socket_ = base::FileDescriptor(ends[0]);
    const base::FileDescriptor theirs(ends[1]);
    fcntl(socket_.get(), F_SETFD, FD_CLOEXEC);
    child_ = spawn_running_test(theirs.get());
  }
  const timeval limit{.tv_sec = 3 * patience().count(), .tv_usec = 0};
  setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
}

Peer::~Peer() {
  shutdown(socket_.get(), SHUT_RDWR);
  if (child_ == 0) return;
  int status = 0;
  pid_t ended = 0;
  if (!eventually([&] { return (ended = waitpid(child_, &status, WNOHANG)) != 0; })) {
    kill();
    ADD_FAILURE() << "the second process did not end";
  } else if (ended < 0 || status != 0) {
    ADD_FAILURE() << "the second process failed, with wait status " << status;
  }
}

void Peer::kill() {
  if (child_ == 0) return;
  ::kill(child_, SIGKILL);
  waitpid(std::exchange(child_, 0), nullptr, 0);
}

void Peer::trade_bytes(std::span<std::byte> bytes) {
  const auto size = static_cast<ssize_t>(bytes.size());
  if (TEMP_FAILURE_RETRY(send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL)) != size ||
      TEMP_FAILURE_RETRY(recv(socket_.get(), bytes.data(), bytes.size(), 0)) != size) {
    throw std::runtime_error("the other process has gone, or is silent");
  }
}

}  // namespace wv::test
