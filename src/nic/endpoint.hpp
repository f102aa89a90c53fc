#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "base/clock.hpp"
#include "link/rail_links.hpp"
#include "memory/job_queue.hpp"
#include "memory/region_table.hpp"
#include "nic/local_rings.hpp"
#include "nic/slot_ring.hpp"
#include "transport/early_packets.hpp"

namespace wv::nic {

/// What an endpoint uses of its lane.
struct LaneResources {
  const Settings& settings;
  const memory::RegionTable& regions;
  memory::JobQueue& jobs;
  link::UdpLink& link;  ///< The first rail.
  link::RailLinks& rails;
  transport::PacketPool& early_packets;
  NicCounters& counters;
  LocalRings& local;
};

inline constexpr std::uint64_t kStockReceiveBuffer = 212'992;  ///< What Linux grants by default.

/// As many packets as the receiving socket holds, but no more bytes than keep a lane busy.
inline std::uint32_t window_for(std::uint64_t receive_buffer, std::uint32_t mtu) {
  constexpr std::uint64_t kSocketOverhead = 1280;  // What the kernel charges on top of a packet.
  const std::uint64_t enough = std::min((2U << 20) / mtu, 1024U);
  return static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>(receive_buffer / (mtu + kSocketOverhead), 4, enough));
}

/// Whatever a lane drives under one queue number. Calls need the lane's lock.
class Endpoint {
 public:
  explicit Endpoint(std::uint32_t number) : number_(number) {}
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  virtual ~Endpoint() = default;

  std::uint32_t number() const { return number_; }  ///< Needs no lock.

  /// Any packet with this number, intact or not.
  virtual void receive(const link::Arrival& /*arrival*/, Time /*now*/) {}
  /// Offers a whole train first. Returns how many of its packets `receive` need not get.
  virtual std::uint32_t receive_train(const link::Arrival& /*first*/, Time /*now*/) { return 0; }
  /// Submits and transmits. Returns whether it did anything.
  virtual bool advance(Time now) = 0;
  /// Tells posters what has completed. Call it after the link is flushed, since they may then
  /// reuse their buffers. Returns whether there was news.
  virtual bool report() = 0;

  /// Whether `advance` and `report` can have nothing to do before the next post or packet.
  virtual bool idle() const = 0;
  virtual Time deadline() const = 0;

  virtual bool may_have_jobs() const = 0;
  virtual void fail(Status cause) = 0;

  /// For an endpoint that kernels post to. Returns the source that now needs the slot's staged
  /// payload, if any.
  virtual KernelSource* accept(const SlotRing::Slot& /*slot*/) { return nullptr; }
  virtual KernelSource* kernel() { return nullptr; }

  // For the lane's lists.
  std::atomic<bool> rung{false};
  Endpoint* next_rung = nullptr;
  bool active = false;

 private:
  const std::uint32_t number_;
};

/// One that only passes on what it receives.
class Relay : public Endpoint {
 public:
  using Endpoint::Endpoint;

  bool advance(Time /*now*/) final { return false; }
  bool report() final { return false; }
  bool idle() const final { return true; }
  Time deadline() const final { return kNever; }
  bool may_have_jobs() const final { return false; }
  void fail(Status /*cause*/) final {}
};

}  // namespace wv::nic
