#pragma once

#include <poll.h>

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "base/file_descriptor.hpp"
#include "world/message.hpp"

namespace wv::world {

/// Messages over a stream socket. No call blocks, so one slow peer holds up no other.
class Channel {
 public:
  /// An encoded message. A broadcast shares one among all its channels.
  using Frame = std::shared_ptr<const std::string>;
  static Frame frame_of(const Message& message);

  Channel() = default;
  Channel(base::FileDescriptor socket, std::size_t max_frame);

  /// Raises the frame limit, once the other end is known to be a rank.
  void trust() { max_frame_ = kMaxFrame; }

  /// Writes what the socket takes now and keeps the rest. Does nothing on a closed channel.
  void send(Frame frame);
  void send(const Message& message) { send(frame_of(message)); }

  /// What to poll for, and what to do with the answer.
  pollfd interest() const;
  void serve(const pollfd& polled);

  /// The next message that has arrived. After the last, `is_open` tells whether more can come.
  std::optional<Message> next();

  /// False after the other end closed, failed or sent something malformed.
  bool is_open() const { return static_cast<bool>(socket_); }
  int descriptor() const { return socket_.get(); }
  void close();

 private:
  void read();
  void write();

  base::FileDescriptor socket_;
  std::size_t max_frame_ = 0;
  std::string input_;
  std::size_t decoded_ = 0;  ///< Bytes of `input_`.
  std::deque<Frame> output_;
  std::size_t written_ = 0;  ///< Bytes of the first frame of `output_`.
};

}  // namespace wv::world
