// Usage: world_rank BYTES [RANK_THAT_DIES]
// Joins the world in its environment, writes BYTES to every rank, checks what every rank wrote
// here, and prints one line of facts.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "warpverbs/warpverbs.hpp"

namespace {

/// Made and compared in bulk, since a loop over bytes takes minutes under a sanitizer.
std::string message(std::size_t from, std::size_t to, std::size_t bytes) {
  std::vector<std::uint64_t> words(bytes / 8 + 1);
  std::uint64_t state = (from << 16) + to;
  for (std::uint64_t& word : words) {
    state = state * 6364136223846793005 + 1442695040888963407;
    word = state ^ (state >> 32);
  }
  return {reinterpret_cast<const char*>(words.data()), bytes};
}

void require_ok(wv::Status status, std::size_t peer) {
  if (status != wv::Status::ok) {
    throw wv::Error(fmt::format("with rank {}: {}", peer, wv::describe(status)));
  }
}

void all_to_all(wv::World& world, std::vector<wv::Queue>& queues, std::size_t bytes) {
  const auto rank = static_cast<std::size_t>(world.rank());
  const std::size_t size = queues.size();
  std::string out;
  for (std::size_t peer = 0; peer < size; ++peer) out += message(rank, peer, bytes);
  std::string in(size * bytes, '\0');
  std::vector<std::uint64_t> arrivals(size);
  const wv::Region source = world.nic().register_memory(out.data(), out.size());
  const wv::Window inbox = world.expose(in.data(), in.size());
  const wv::Window arrived = world.expose(arrivals.data(), 8 * size);

  // Everyone starts with rank 0, which is the hardest order on the receive buffers.
  for (int peer = 0; peer < world.size(); ++peer) {
    const auto index = static_cast<std::size_t>(peer);
    queues[index].write(inbox.remote(peer).subspan(rank * bytes, bytes),
                        source.span(index * bytes, bytes),
                        wv::then_add(arrived.remote_signal(peer, 8 * rank), 1));
  }
  for (std::size_t peer = 0; peer < size; ++peer) {
    require_ok(queues[peer].wait(arrived.signal(8 * peer), 1), peer);
    require_ok(queues[peer].wait_all(), peer);
    if (in.compare(peer * bytes, bytes, message(peer, rank, bytes)) != 0) {
      throw wv::Error(fmt::format("the bytes from rank {} are wrong", peer));
    }
  }
  world.barrier();
}

void report(wv::World& world, const std::vector<wv::Queue>& queues) {
  const wv::NicInfo nic = world.nic().info();
  std::uint32_t mtu = nic.mtu;
  std::uint64_t retransmitted = 0;
  std::string paths;
  for (const wv::Queue& queue : queues) {
    paths += fmt::format("{}{}", paths.empty() ? "" : ",", to_string(queue.info().path));
    mtu = std::min(mtu, queue.info().mtu);
    retransmitted += queue.counters().retransmitted_packets;
  }
  fmt::print(
      "rank={} size={} ip={} port={} local_ranks={} receive_buffer={} mtu={} resent={} paths={}\n",
      world.rank(), world.size(), nic.ip, nic.port, world.nic().settings().local_ranks,
      nic.receive_buffer, mtu, retransmitted, paths);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    wv::World world = wv::World::from_environment();
    if (arguments.size() > 1) {
      world.barrier();
      if (world.rank() == std::stoi(arguments[1])) static_cast<void>(std::raise(SIGKILL));
      world.barrier();
    }
    std::vector<wv::Queue> queues = world.connect_all();
    all_to_all(world, queues, std::stoul(arguments.at(0)));
    report(world, queues);
    return 0;
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "error: %s\n", error.what()));
    return 1;
  }
}
