#include "mpi/engine.hpp"

#include <algorithm>
#include <utility>

#include "base/thread.hpp"
#include "warpverbs/error.hpp"

namespace wv::mpi {
namespace {

using namespace std::chrono_literals;

/// With few cores, whoever watches a link also stands in for the NIC's thread for a while. A
/// thread that naps must do that seldom.
constexpr Duration kWatchPeriod = 50ms;
/// With no work of its own, the engine only makes room for early messages.
constexpr Duration kLongestIdleNap = 50ms;

std::shared_ptr<gpu::Platform>& chosen_platform() {
  static std::shared_ptr<gpu::Platform> platform = gpu::cuda_platform();
  return platform;
}

}  // namespace

void use_platform(std::shared_ptr<gpu::Platform> platform) {
  chosen_platform() = std::move(platform);
}

Engine::Engine(const WorldOptions& options)
    : platform_(chosen_platform()),
      world_(options),
      settings_(world_.nic().settings()),
      rings_(world_),
      peers_(static_cast<std::size_t>(world_.size())),
      thread_(base::start_thread("wv-mpi", [this] { run(); })) {}

Engine::~Engine() {
  post([this] {
    for (const std::shared_ptr<Schedule>& schedule : schedules_) {
      if (schedule->is_idle()) continue;
      schedule->abandon(failure_of("MPI_Finalize was called before its stream had finished"));
    }
    stopping_ = true;
  });
  thread_.join();
  for (Peer* peer : known_peers_) peer->drain();
  try {
    world_.barrier();       // Others may still be sending to this rank's rings.
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a dead rank needs nothing more.
  }
}

std::shared_ptr<Port> Engine::take_port(int ordinal) {
  const std::scoped_lock lock(pools_mutex_);
  std::shared_ptr<PortPool>& pool = pools_[ordinal];
  if (!pool) pool = std::make_shared<PortPool>(gpu::Runtime::of(platform_, ordinal, settings_.log));
  return pool->take();
}

std::shared_ptr<Schedule> Engine::open_schedule(std::shared_ptr<Port> port, Fate fate) {
  auto schedule = std::make_shared<Schedule>(*this, std::move(port), std::move(fate));
  post([this, schedule] { schedules_.push_back(schedule); });
  return schedule;
}

void Engine::post(std::function<void()> command) {
  {
    const std::scoped_lock lock(mutex_);
    commands_.push_back(std::move(command));
    has_commands_.store(true);
  }
  commanded_.notify_one();
}

Peer& Engine::peer(int rank) {
  std::unique_ptr<Peer>& peer = peers_[static_cast<std::size_t>(rank)];
  if (!peer) {
    peer = std::make_unique<Peer>(rings_, rank);
    known_peers_.push_back(peer.get());
  }
  return *peer;
}

bool Engine::run_commands() {
  if (!has_commands_.load()) return false;
  std::unique_lock lock(mutex_);
  const std::vector<std::function<void()>> commands = std::exchange(commands_, {});
  has_commands_.store(false);
  lock.unlock();
  for (const std::function<void()>& command : commands) command();
  return true;
}

/// Neither a kernel nor a peer's write can wake a thread.
void Engine::nap(Duration quiet) {
  const bool idle = std::ranges::all_of(schedules_, &Schedule::is_idle);
  const Duration longest = idle ? kLongestIdleNap : settings_.idle_poll;
  std::unique_lock lock(mutex_);
  commanded_.wait_for(lock, std::min(std::max<Duration>(quiet / 8, 20us), longest),
                      [this] { return !commands_.empty(); });
}

void Engine::run() {
  Time last_work = now();
  Time next_watch = last_work;
  while (!stopping_) {
    const Time time = now();
    const bool spins = time - last_work < settings_.spin;
    const bool watch = spins || time >= next_watch;
    if (watch) next_watch = time + kWatchPeriod;

    bool worked = run_commands();
    for (const std::shared_ptr<Schedule>& schedule : schedules_) worked |= schedule->advance(time);
    std::erase_if(schedules_, [](const auto& schedule) { return schedule->retire(); });
    for (Peer* peer : known_peers_) worked |= peer->advance(watch && !worked);

    if (worked) {
      last_work = time;
    } else if (spins) {
      std::this_thread::yield();
    } else {
      nap(time - last_work);
    }
  }
}

void Backoff::pause() const {
  const Duration waited = now() - start_;
  if (waited < spin_) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min<Duration>(waited / 16, 500us));
}

}  // namespace wv::mpi
