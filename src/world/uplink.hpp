#pragma once

#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "world/channel.hpp"
#include "world/sockets.hpp"

namespace wv::world {

/// A rank's service thread, which owns its channel to the hub.
class Uplink {
 public:
  /// Both are called on the service thread, and must not wait for another rank.
  struct Handlers {
    std::function<void(Message&)> on_message;
    std::function<void()> on_closed;
  };

  explicit Uplink(Channel channel) : channel_(std::move(channel)) {}
  Uplink(const Uplink&) = delete;
  Uplink& operator=(const Uplink&) = delete;
  ~Uplink() { stop(); }

  void start(Handlers handlers);

  /// No handler runs after this returns.
  void stop();

  /// From any thread. It never waits for the network.
  void send(const Message& message);

 private:
  void run(const Handlers& handlers);
  bool flush_outbox();

  Channel channel_;
  Alarm alarm_;
  std::mutex mutex_;
  std::vector<Channel::Frame> outbox_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace wv::world
