#pragma once

#include <algorithm>
#include <cstdint>

namespace wv::transport {

/// How many packets may be unacknowledged. The limit is what the receiving socket can hold; below
/// it the window follows loss, because several senders can still overrun that socket together.
class Window {
 public:
  explicit Window(std::uint32_t limit = 1)
      : limit_(limit), size_(std::min(limit, kInitial)), threshold_(limit) {}

  std::uint32_t size() const { return size_; }

  /// Doubles each round trip up to the threshold, and grows by one each round trip from there.
  void on_progress(std::uint64_t packets) {
    if (size_ < threshold_) {
      size_ = static_cast<std::uint32_t>(std::min<std::uint64_t>(size_ + packets, threshold_));
    } else if (size_ < limit_) {
      credit_ += packets;
      if (credit_ < size_) return;
      credit_ = 0;
      ++size_;
    }
  }

  void on_loss(double share_kept = 0.5) {
    size_ = threshold_ = std::max(static_cast<std::uint32_t>(size_ * share_kept), least());
  }

  /// After a timeout or an RNR NAK, a few packets find out whether the peer takes any.
  void on_stall() { size_ = least(); }

 private:
  static constexpr std::uint32_t kInitial = 64;
  static constexpr std::uint32_t kLeast = 8;
  std::uint32_t least() const { return std::min(limit_, kLeast); }

  std::uint32_t limit_;
  std::uint32_t size_;
  std::uint32_t threshold_;
  std::uint64_t credit_ = 0;
};

}  // namespace wv::transport
