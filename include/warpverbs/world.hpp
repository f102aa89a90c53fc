// The ranks of a job: finding each other, sharing memory, connecting. docs/hosts.md has the
// launchers and ports. Nothing here is authenticated or encrypted; use a trusted network.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "warpverbs/nic.hpp"
#include "warpverbs/queue.hpp"
#include "warpverbs/settings.hpp"
#include "warpverbs/window.hpp"

namespace wv {

namespace world {
class Session;
}

inline constexpr int kMaxRanks = 4096;
inline constexpr std::size_t kMaxJobNameSize = 255;
/// Bytes in one `World::all_gather`. Each rank may give an equal share of it.
inline constexpr std::size_t kMaxGatherSize = std::size_t{64} << 20;
/// The TCP ports that rank 0 chooses from when `WorldOptions::root` names none.
inline constexpr PortRange kRootPorts{4791, 4822};

struct WorldOptions {
  int rank = 0;
  int size = 1;

  /// Where rank 0 listens: "host:port" or "[fd00::1]:port". Without a port, one of `kRootPorts`
  /// is derived from `job`. With several hosts, as in "a,b:port", ranks try them all. Rank 0
  /// listens on just that address if it is given one number or "localhost", else on all of its own.
  std::string root = "127.0.0.1";

  /// Ranks with a different name are turned away.
  std::string job{};

  /// How long the constructor waits for the other ranks.
  std::chrono::nanoseconds join_timeout = std::chrono::minutes(2);
  /// How long any later call waits for a rank that is alive but has not made its matching call.
  std::chrono::nanoseconds collective_timeout = std::chrono::minutes(30);

  /// For this rank's NIC. `address` and `local_ranks` are filled in if left at their defaults.
  Settings settings{};

  /// Called by rank 0's constructor, on its thread, once it listens and before it waits. With
  /// port 0 in `root` the kernel picks a free port, and this is how the other ranks learn it.
  /// A world of one does not listen.
  std::function<void(std::uint16_t port)> on_listening{};

  /// From `WARPVERBS_RANK`, `WARPVERBS_WORLD_SIZE`, `WARPVERBS_RENDEZVOUS` and `WARPVERBS_JOB`, and
  /// for what those leave out, from torchrun, mpirun or srun. With none of these it is a world of
  /// one.
  static WorldOptions from_environment();
};

/// One rank of a job. Every call throws `Error` rather than wait for a rank that has died or left.
///
/// All ranks make the collective calls (`expose`, `barrier`, `all_gather`) in the same order, one
/// at a time; calls that do not match throw on every rank. They travel over TCP through rank 0, so
/// they suit set-up, not the data path. The other calls may be made from any thread at any time.
///
/// The destructor keeps serving the other ranks until all have destroyed their worlds, for at most
/// `Settings::timeout`, and then lets any probe of a path end. Ranks in one process may be
/// destroyed one after another on one thread.
/// Queues and windows may outlive their world. A moved-from world throws from every call.
class World {
 public:
  static World from_environment() { return World(WorldOptions::from_environment()); }

  /// Returns when every rank has joined and has a NIC. A failure on one rank is thrown on all.
  explicit World(const WorldOptions& options);

  int rank() const;
  int size() const;
  Nic& nic();

  /// Registers memory as `Nic::register_memory` does, and exchanges the keys. Sizes may differ
  /// between ranks, and may be zero. A failure on one rank is thrown on all.
  Window expose(void* address, std::uint64_t size, Access access = Access::all,
                ProtectionDomain domain = {});

  /// A new queue to `rank`, with both ends connected. A queue to this rank is its own peer.
  ///
  /// It does not wait for a call on the other rank: that world makes its end in the background
  /// and keeps it until asked. The k-th `connect(b)` on rank a and the k-th `connect(a)` on rank b
  /// return the two ends of one connection, or throw its failure.
  ///
  /// Whichever of the two calls comes first may therefore supply the options of both ends. Both
  /// must give the same depths and timeouts, or the later one throws; either's `name` may be used.
  /// A protection domain means nothing on another rank, so a call that gives one does wait for
  /// the matching call, which must give one too.
  Queue connect(int rank, const QueueOptions& options = {});

  /// `connect` to every rank, this one included, all at once. Indexed by rank.
  std::vector<Queue> connect_all(const QueueOptions& options = {});

  /// Returns when every rank has called it. It does not wait for operations on queues.
  void barrier();

  /// Takes the place of whichever collective call the other ranks make next, on a rank that cannot
  /// make it. It throws `Error` with that reason on all, and their later calls still match.
  [[noreturn]] void fail_collective(std::string_view reason);

  /// Every rank's bytes, indexed by rank. Sizes may differ, up to `kMaxGatherSize / size()`.
  std::vector<std::vector<std::byte>> all_gather(std::span<const std::byte> bytes);

  /// Every rank's value, indexed by rank.
  template <class T>
  requires(std::is_trivially_copyable_v<T> && !std::is_array_v<T> &&
           !std::is_convertible_v<const T&, std::span<const std::byte>> &&
           !std::is_convertible_v<const T&, std::string_view>)
      std::vector<T> all_gather(const T& value) {
    std::vector<T> values;
    for (const auto& bytes : all_gather_equal(std::as_bytes(std::span<const T>(&value, 1)))) {
      T other = value;
      std::memcpy(static_cast<void*>(&other), bytes.data(), sizeof(T));
      values.push_back(other);
    }
    return values;
  }

 private:
  std::vector<std::vector<std::byte>> all_gather_equal(std::span<const std::byte> bytes);
  world::Session& session() const;

  struct Release {
    void operator()(world::Session* session) const noexcept;
  };
  std::unique_ptr<world::Session, Release> session_;
};

}  // namespace wv
