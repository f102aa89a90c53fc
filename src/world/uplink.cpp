#include "world/uplink.hpp"

#include <array>
#include <exception>
#include <utility>

#include "base/log.hpp"

namespace wv::world {

void Uplink::start(Handlers handlers) {
  thread_ = std::thread([this, handlers = std::move(handlers)] {
    try {
      run(handlers);
    } catch (const std::exception& error) {
      base::log(LogLevel::error, LogLevel::error, error.what());
    }
    channel_.close();
    handlers.on_closed();
  });
}

void Uplink::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  alarm_.ring();
  if (thread_.joinable()) thread_.join();
}

void Uplink::send(const Message& message) {
  Channel::Frame frame = Channel::frame_of(message);
  {
    const std::scoped_lock lock(mutex_);
    outbox_.push_back(std::move(frame));
  }
  alarm_.ring();
}

void Uplink::run(const Handlers& handlers) {
  while (true) {
    while (std::optional<Message> message = channel_.next()) handlers.on_message(*message);
    if (!flush_outbox() || !channel_.is_open()) return;
    std::array polled{channel_.interest(), alarm_.interest()};
    poll_until(polled, kNever);
    channel_.serve(polled[0]);
    if (polled[1].revents != 0) alarm_.silence();
  }
}

/// False when it is time to stop.
bool Uplink::flush_outbox() {
  const std::scoped_lock lock(mutex_);
  for (Channel::Frame& frame : outbox_) channel_.send(std::move(frame));
  outbox_.clear();
  return !stopping_;
}

}  // namespace wv::world
