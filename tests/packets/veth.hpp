// A veth pair in a network namespace of this process's own, for tests and the benchmark.
#pragma once

#include <fmt/format.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <chrono>
#include <cstdlib>
#include <string>
#include <thread>

#include "base/fail.hpp"
#include "base/file_descriptor.hpp"

namespace wv::test {

/// Frames go in at `kFarEnd` and arrive at `kNearEnd`, which has the address 10.9.0.2.
inline constexpr const char* kNearEnd = "near";
inline constexpr const char* kFarEnd = "far";

inline void run_shell(const std::string& script) {
  const std::string command = "set -e; PATH=$PATH:/usr/sbin:/sbin; " + script;
  // NOLINTNEXTLINE(concurrency-mt-unsafe, bugprone-command-processor)
  if (std::system(command.c_str()) != 0) base::fail("`{}` failed; is iproute2 installed?", script);
}

/// The calling thread and those that it starts leave every other interface behind, for good.
/// False without the privilege. The links are silent, since they have no IPv6.
inline bool enter_namespace_with_veth(unsigned mtu, unsigned queues) {
  if (::unshare(CLONE_NEWNET) != 0) return false;
  const std::string shape = fmt::format("mtu {0} numrxqueues {1} numtxqueues {1}", mtu, queues);
  run_shell(
      fmt::format("ip link set lo up; echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6;"
                  "ip link add near address 02:00:00:00:00:02 {0} type veth "
                  "peer name far address 02:00:00:00:00:01 {0};"
                  "ip address add 10.9.0.2/24 dev near; ip link set near up; ip link set far up",
                  shape));
  const base::FileDescriptor socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(15);
  for (const std::string_view name : {kNearEnd, kFarEnd}) {
    ifreq request{};
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    while (::ioctl(socket.get(), SIOCGIFFLAGS, &request) != 0 ||
           (request.ifr_flags & IFF_RUNNING) == 0) {
      if (std::chrono::steady_clock::now() > deadline) base::fail("{} did not come up", name);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  return true;
}

}  // namespace wv::test
