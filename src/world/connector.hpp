#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "warpverbs/nic.hpp"
#include "world/message.hpp"
#include "world/uplink.hpp"
#include "world/workers.hpp"

namespace wv::world {

/// Pairs this rank's queues with other ranks'. Both ends do the same: make a queue, when the
/// application or the peer first asks, and send an `Offer`; with the peer's offer in hand, connect
/// and send an `Outcome`. So calls that cross need no special case, and nor does a rank's queue to
/// itself, whose messages come back to it.
class Connector {
 public:
  Connector(Nic& nic, Uplink& uplink, std::uint32_t rank, std::uint32_t size);
  Connector(const Connector&) = delete;
  Connector& operator=(const Connector&) = delete;
  /// Lets the probes that have begun end, unless this thread is interrupted.
  ~Connector();

  /// The next connection to each of `peers`. Throws the first failure.
  std::vector<Queue> connect(std::span<const std::uint32_t> peers, const QueueOptions& options,
                             Duration timeout);

  /// From the service thread. None of them blocks.
  void on_offer(Offer offer);
  void on_outcome(const Outcome& outcome);
  void on_gone(std::uint32_t peer, const std::string& reason);
  void on_closed(const std::string& reason);

 private:
  /// This rank's end of one connection.
  struct End {
    std::uint32_t peer = 0;
    std::uint64_t index = 0;
    Queue queue{};
    bool made = false;
    std::optional<Terms> asked{};  ///< By the application here.
    std::optional<Offer> offer{};  ///< From the peer.
    bool connecting = false;       ///< `queue` has been given to a worker.
    bool connected_here = false;
    bool connected_there = false;
    std::string error{};

    bool ready() const { return connected_here && connected_there; }
  };
  using EndPointer = std::shared_ptr<End>;

  // These need `mutex_`.
  EndPointer find(std::uint32_t peer, std::uint64_t index);
  EndPointer ask(std::uint32_t peer, const QueueOptions& options);
  void make_queue(End& end, QueueOptions options);
  void advance(const EndPointer& end);
  void fail(End& end, const std::string& why);
  void abandon(End& end, const std::string& why) const;

  void probe(End& end, const std::string& address);

  Nic& nic_;
  Uplink& uplink_;
  std::uint32_t rank_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::pair<std::uint32_t, std::uint64_t>, EndPointer> ends_;  ///< Not yet handed out.
  std::vector<std::uint64_t> calls_;  ///< For each peer, the index of the next `connect`.
  std::vector<std::string> gone_;     ///< For each peer, why it cannot be reached any more.
  std::uint32_t probes_ = 0;          ///< Under way.
  bool closing_ = false;
  std::atomic<bool> hurried_{false};
  Workers workers_;
};

}  // namespace wv::world
