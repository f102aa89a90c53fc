#include "warpverbs/world.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <exception>
#include <fstream>
#include <numeric>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "world/household.hpp"
#include "world/join.hpp"
#include "world/session.hpp"

namespace wv {
namespace {

using world::Collective;
using Parts = std::vector<std::vector<std::byte>>;

void check_rank(int rank, std::size_t size) {
  if (rank < 0 || static_cast<std::size_t>(rank) >= size) {
    base::fail("there is no rank {} in a world of {}. Ranks count from 0.", rank, size);
  }
}

void check_timeout(std::string_view name, Duration time) {
  if (time <= Duration(0) || time > Duration(Timeout::kMaxNanoseconds)) {
    base::fail("{} must be above zero and at most 30 days.", name);
  }
}

void check_options(const WorldOptions& options) {
  if (options.size < 1 || options.size > kMaxRanks) {
    base::fail("a world has from 1 to {} ranks, not {}.", kMaxRanks, options.size);
  }
  check_rank(options.rank, static_cast<std::size_t>(options.size));
  if (options.job.size() > kMaxJobNameSize) {
    base::fail("WARPVERBS_JOB: {} is too long. Use at most {} characters.",
               base::quote(options.job), kMaxJobNameSize);
  }
  check_timeout("WARPVERBS_JOIN_TIMEOUT", options.join_timeout);
  check_timeout("WARPVERBS_COLLECTIVE_TIMEOUT", options.collective_timeout);
}

/// Containers on one machine have their own host names, but one boot ID and the same cores.
std::string machine_id() {
  std::string id;
  if (std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), id)) return id;
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

Parts gather(world::Session& session, Collective collective, std::span<const std::byte> bytes) {
  world::Contribution contribution{.collective = collective};
  const std::size_t share = kMaxGatherSize / static_cast<std::size_t>(session.size());
  if (bytes.size() > share) {
    contribution.error = fmt::format(
        "all_gather takes at most {} bytes from each of {} ranks, not {}. Move more through a "
        "window.",
        share, session.size(), bytes.size());
  } else {
    contribution.bytes.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  Parts parts;
  for (const std::string& part : session.collect(std::move(contribution))) {
    const std::span<const std::byte> view = std::as_bytes(std::span(part));
    parts.emplace_back(view.begin(), view.end());
  }
  return parts;
}

void check_part_size(std::size_t received, std::size_t expected) {
  if (received != expected) {
    base::fail("rank 0 sent {} bytes in place of {}. Use one release of warpverbs on every host.",
               received, expected);
  }
}

}  // namespace

World::World(const WorldOptions& options) {
  check_options(options);
  world::Joined joined = options.rank == 0 ? world::join_as_root(options, machine_id())
                                           : world::join_as_member(options, machine_id());
  const std::uint64_t id = joined.start.world_id;
  session_.reset(world::adopt(id, std::make_unique<world::Session>(options, std::move(joined))));
  session_->start(std::max(options.join_timeout, options.collective_timeout));
}

void World::Release::operator()(world::Session* session) const noexcept { world::release(session); }

world::Session& World::session() const {
  if (!session_) base::fail("this World has been moved from. Use the one that it was moved to.");
  return *session_;
}

int World::rank() const { return session().rank(); }
int World::size() const { return session().size(); }
Nic& World::nic() { return session().nic(); }

Window World::expose(void* address, std::uint64_t size, Access access, ProtectionDomain domain) {
  Nic& own_nic = nic();
  Window window;
  world::Contribution contribution{.collective = Collective::expose};
  try {
    if (size > 0) window.region_ = own_nic.register_memory(address, size, access, domain);
    const RemoteSpan remote = window.region_.remote();
    contribution.bytes.assign(reinterpret_cast<const char*>(&remote), sizeof(remote));
  } catch (const std::exception& error) {
    contribution.error = error.what();
  }
  for (const std::string& part : session().collect(std::move(contribution))) {
    check_part_size(part.size(), sizeof(RemoteSpan));
    std::memcpy(&window.remotes_.emplace_back(), part.data(), sizeof(RemoteSpan));
  }
  return window;
}

Queue World::connect(int rank, const QueueOptions& options) {
  check_rank(rank, static_cast<std::size_t>(size()));
  const auto peer = static_cast<std::uint32_t>(rank);
  return std::move(session().connect({&peer, 1}, options).front());
}

std::vector<Queue> World::connect_all(const QueueOptions& options) {
  std::vector<std::uint32_t> peers(static_cast<std::size_t>(size()));
  std::iota(peers.begin(), peers.end(), 0);
  return session().connect(peers, options);
}

void World::barrier() { session().collect({.collective = Collective::barrier}); }

void World::fail_collective(std::string_view reason) {
  constexpr std::size_t kLongest = 1000;
  const std::string error(reason.empty() ? "fail_collective" : reason.substr(0, kLongest));
  session().collect({.error = error});
  base::fail("rank 0 passed over a failure. Use one release of warpverbs on every host.");
}

Parts World::all_gather(std::span<const std::byte> bytes) {
  return gather(session(), Collective::all_gather, bytes);
}

Parts World::all_gather_equal(std::span<const std::byte> bytes) {
  Parts parts = gather(session(), Collective::all_gather_equal, bytes);
  for (const std::vector<std::byte>& part : parts) check_part_size(part.size(), bytes.size());
  return parts;
}

RemoteSpan Window::remote(int rank) const {
  check_rank(rank, remotes_.size());
  return remotes_[static_cast<std::size_t>(rank)];
}

}  // namespace wv
