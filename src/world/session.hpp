#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "warpverbs/world.hpp"
#include "world/connector.hpp"
#include "world/hub.hpp"
#include "world/join.hpp"
#include "world/uplink.hpp"

namespace wv::world {

/// One rank of a world that has formed: what stands behind a `World`.
class Session {
 public:
  /// A NIC that cannot be made is reported by `start`, so that every rank hears of it.
  Session(const WorldOptions& options, Joined joined);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// The first collective. No other call may come before it has succeeded.
  void start(Duration timeout);

  int rank() const { return rank_; }
  int size() const { return size_; }
  Nic& nic() { return *nic_; }

  /// Every rank's bytes. Throws on all ranks if any gave an error or made another call.
  std::vector<std::string> collect(Contribution contribution) {
    return collect(std::move(contribution), collective_timeout_);
  }

  std::vector<Queue> connect(std::span<const std::uint32_t> peers, const QueueOptions& options) {
    return connector_->connect(peers, options, collective_timeout_);
  }

  /// Tells the others that this rank will make no more calls. It goes on serving them.
  void leave();

  /// Waits until all ranks have left, or until `Settings::timeout` has passed since `leave`.
  void linger();

 private:
  std::vector<std::string> collect(Contribution contribution, Duration timeout);
  void agree_on_path(const std::vector<std::string>& paths, Duration timeout);
  std::string try_neighbours(Duration timeout);
  void on_message(Message& message);
  void on_closed();

  int rank_;
  int size_;
  Duration collective_timeout_;
  Duration linger_time_;
  Time linger_deadline_;

  std::mutex calling_;  ///< Held for the whole of a collective.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Message> answer_;
  std::string lost_;          ///< Why the hub will never answer again.
  bool interrupted_ = false;  ///< The hub may still answer that call.

  std::string nic_error_;
  std::unique_ptr<Nic> nic_;
  std::vector<Queue> trial_queues_;  ///< Kept until every rank has tried its own.
  std::unique_ptr<Hub> hub_;
  Uplink uplink_;
  std::unique_ptr<Connector> connector_;
};

}  // namespace wv::world
