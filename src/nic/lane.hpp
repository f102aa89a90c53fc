#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "nic/connection.hpp"
#include "nic/feed.hpp"
#include "nic/path.hpp"
#include "nic/slot_ring.hpp"
#include "nic/turns.hpp"

namespace wv::nic {

/// A socket for each rail or a feed, the rings to a GPU, and the endpoints that use them. It does
/// its work in `poll`, on whichever thread holds its lock, and knows nothing of when threads sleep.
class Lane {
 public:
  static constexpr std::uint32_t kPollsToEmptyRing = 8;

  Lane(const Settings& settings, const memory::RegionTable& regions, Medium medium);

  /// Asks for the endpoint to be looked at. The only call that needs no lock.
  void ring(Endpoint& endpoint);
  bool rung() const { return rung_.load() != nullptr; }

  /// Does all that can be done now, without blocking. Returns whether there was anything.
  /// While nothing is new it looks up to `looks` times, in a loop far tighter than the caller's.
  /// A caller that `stays`, to poll again while there is work, may leave batches with the courier.
  bool poll(Time now, std::uint32_t looks = 1, bool stays = false);

  /// The sending half of `poll`, for a thread that has just posted.
  bool transmit(Time now);

  /// For a lane with one socket; see `link::Courier`.
  void hire_courier(std::uint32_t most_busy);
  /// Until this call the courier may be reading payloads, so it comes before any other change.
  void settle() {
    if (link_ != nullptr) link_->settle();
  }

  /// The latest time for the next `poll` if no packet or ring comes first. `quiet` is how long
  /// nothing has happened: what cannot wake a thread is looked at ever less often.
  Time next_poll(Time now, Duration quiet) const;
  /// Whether that poll would only look at kernels. `kernels_stir` then says whether it is needed.
  bool waits_only_for_kernels() const;
  bool kernels_stir(Time now);

  /// Readable when something has come. Call `arm`, then `poll`, before sleeping on it.
  int descriptor() const { return rails_ ? rails_->descriptor() : feed_->descriptor(); }
  int group_descriptor() const { return link_ ? link_->group_descriptor() : -1; }
  void arm();

  /// This and `link` need a lane with a socket.
  LaneResources resources() {
    return {settings_, regions_, jobs_, *link_, *rails_, early_packets_, counters_, local_};
  }
  Endpoint* find(std::uint32_t number);
  /// Its number must be free.
  void add(std::unique_ptr<Endpoint> endpoint);
  /// Null if the number is taken.
  Connection* add(const Identity& identity, const QueueOptions& options);
  void activate(Endpoint& endpoint);
  void remove(Endpoint& endpoint);
  /// Takes the last packets of one of `local().inlets`, and destroys it.
  void remove(link::RingReader& inlet, Time now);
  void attach(const GpuLane& gpu);
  void attach(QueueEnd& connection, const KernelPort& port);

  void allow_deferral(QueueEnd& connection);
  /// Whether any work waits for a counter, and whether a `poll` would now start some.
  bool has_deferred_work() const;
  bool deferred_work_is_due() const;
  /// For a counter that has failed and is about to go.
  void forget(const Tally& tally);

  /// Takes answers to probes that came back through address translation.
  void receive_returned(const link::Route& route, Time now);

  /// Cancels the jobs on a range, and fails the endpoints that may have been counting on them.
  void abandon_jobs(std::uint64_t address, std::uint64_t size);

  /// From now on it works only in its turn. `turns` must outlive it.
  void take_turns(Turns& turns) { turns_ = &turns; }
  /// Counts the packets of its first rail, in both directions.
  std::uint64_t traffic() const;

  link::UdpLink& link() { return *link_; }
  link::RailLinks& rails() { return *rails_; }
  LocalRings& local() { return local_; }
  memory::JobQueue& jobs() { return jobs_; }
  const memory::RegionTable& regions() const { return regions_; }
  bool gpu_is_broken() const { return mover_ != nullptr && mover_->broken(); }
  NicCounters counters() const;

 private:
  bool receive(Time now);
  bool receive(link::UdpLink& link, std::size_t most, Time now);
  bool socket_is_due(Time now);
  bool receive(link::RingReader& inlet, std::size_t enough, Time now);
  bool receive_multicast(Time now);
  bool advance(Time now, bool stays);
  bool conclude(Time now);
  void dispatch(std::span<const link::Arrival> arrivals, Time now);
  bool answer_rings();
  bool take_slots(Time now);
  bool fire_deferred(Time now);
  void check_kernels(Time now);
  void watch_jobs(Time now);

  const Settings& settings_;
  const memory::RegionTable& regions_;
  std::unique_ptr<link::RailLinks> rails_;
  link::UdpLink* link_ = nullptr;  ///< The first of them.
  transport::PacketPool early_packets_;
  std::unique_ptr<Feed> feed_;
  LocalRings local_;
  memory::JobQueue jobs_;
  SlotRing slots_;
  std::array<SlotRing::Slot, 16> taken_;
  Mover* mover_ = nullptr;
  Turns* turns_ = nullptr;
  NicCounters counters_;
  std::vector<std::byte> buffer_;  ///< For packets, when the pinned ring is absent or full.

  std::unordered_map<std::uint32_t, std::unique_ptr<Endpoint>> endpoints_;
  Endpoint* last_found_ = nullptr;
  std::vector<Endpoint*> active_;
  std::vector<QueueEnd*> with_kernels_;
  std::vector<QueueEnd*> with_deferral_;
  bool receiving_ = false;    ///< The last poll found packets.
  bool unconcluded_ = false;  ///< The last `advance` left payloads with the courier.

  Time socket_busy_until_{};
  Time next_socket_look_{};
  Time next_kernel_check_{};
  memory::JobId first_job_ = 0;
  memory::JobId watched_job_ = 0;
  Time watched_since_{};

  alignas(64) std::atomic<Endpoint*> rung_{nullptr};
};

}  // namespace wv::nic
