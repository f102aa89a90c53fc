// The thread of each rank that watches triggers, matches messages and moves their bytes. It makes
// no MPI call and no CUDA call. All its state is its own, and other threads send it commands.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "mpi/link.hpp"
#include "mpi/peer.hpp"
#include "mpi/schedule.hpp"
#include "warpverbs/world.hpp"

namespace wv::mpi {

/// The GPUs of engines made from now on, in place of CUDA's.
void use_platform(std::shared_ptr<gpu::Platform> platform);

class Engine {
 public:
  /// Both are collective. The destructor releases any stream that still waits.
  explicit Engine(const WorldOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  const Settings& settings() const { return settings_; }
  gpu::Platform& platform() const { return *platform_; }

  /// Throws `Error` if that GPU cannot be used.
  std::shared_ptr<Port> take_port(int ordinal);

  /// The engine runs it until it retires.
  std::shared_ptr<Schedule> open_schedule(std::shared_ptr<Port> port, Fate fate);

  /// Runs the command on the engine's thread, after those before it.
  void post(std::function<void()> command);

  /// For the engine's thread.
  Peer& peer(int rank);

 private:
  void run();
  bool run_commands();
  void nap(Duration quiet);

  const std::shared_ptr<gpu::Platform> platform_;
  std::mutex pools_mutex_;
  std::map<int, std::shared_ptr<PortPool>> pools_;

  World world_;
  const Settings settings_;
  Rings rings_;
  std::vector<std::unique_ptr<Peer>> peers_;  ///< By rank.
  std::vector<Peer*> known_peers_;
  std::vector<std::shared_ptr<Schedule>> schedules_;
  bool stopping_ = false;

  std::mutex mutex_;
  std::condition_variable commanded_;
  std::vector<std::function<void()>> commands_;
  std::atomic<bool> has_commands_{false};
  std::thread thread_;
};

/// How a thread of the application passes the time between two looks at what the engine does.
class Backoff {
 public:
  explicit Backoff(const Settings& settings) : spin_(settings.spin) {}
  void pause() const;

 private:
  Duration spin_;
  Time start_ = now();
};

}  // namespace wv::mpi
