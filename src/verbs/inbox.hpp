#pragma once

#include <cstdint>

#include "verbs/parts.hpp"

namespace wv::verbs {

/// A connection's receives. They are posted to the device until one cannot be, or the peer has a
/// message that its own device cannot send. From then on the software transport takes them all,
/// those that the device was left with too.
class Inbox {
 public:
  static constexpr std::uint32_t kMostPosted = 512;  ///< To the device, at a time.

  /// `staged` has the completions of the software transport's receives.
  Inbox(const Parts& parts, std::uint32_t capacity, transport::CompletionQueue& staged);

  void post(const transport::ReceiveRequest& request) { entries_[posted_++].request = request; }
  void on_completion(const ibv_wc& completion);

  /// Gives the software transport the receives that are now its own.
  void hand_over();
  /// Posts and completes what it can. Returns whether there was anything.
  bool advance();

  bool busy() const { return delivered_ != arrived_; }
  bool waits_for_device() const { return native_ != arrived_ && failure_ == Status::ok; }
  bool has_staged_receive() const { return stages_; }
  /// Of the first receive that has not completed.
  Status failure() const { return busy() ? Status::ok : failure_; }
  std::uint64_t bytes() const { return bytes_; }

 private:
  struct Entry {
    transport::ReceiveRequest request;
    transport::Completion completion;
  };

  Gather buffers_of(std::uint64_t index) const;
  bool offer();
  bool deliver();
  std::uint64_t native_messages() const;

  const Parts parts_;
  transport::CompletionQueue& staged_;
  base::Slots<Entry> entries_;
  std::uint64_t posted_ = 0;
  std::uint64_t native_ = 0;   ///< Posted to the device.
  std::uint64_t arrived_ = 0;  ///< Filled by it.
  std::uint64_t delivered_ = 0;
  std::uint64_t handed_over_ = 0;
  std::uint64_t bytes_ = 0;
  Loopback::Watermark flushed_;
  bool stages_ = false;
  Status failure_ = Status::ok;
};

}  // namespace wv::verbs
