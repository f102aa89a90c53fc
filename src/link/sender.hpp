// Gathers packets into batches, and sees that they are transmitted in order.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "link/courier.hpp"
#include "warpverbs/counters.hpp"
#include "wire/packet.hpp"

namespace wv::link {

/// The sending half of `UdpLink`, which describes the calls.
class Sender {
 public:
  /// `capture` may be null. It and `counters` must outlive the sender.
  Sender(bool batching, NicCounters& counters, Capture* capture);

  bool send(const Route& route, const wire::Headers& headers, std::span<const std::byte> payload,
            wire::PacketSink::Payload kind);
  wire::PacketSink::Taken send_train(const Route& route, const wire::Headers& first,
                                     std::span<const wire::Car> cars);

  /// Flips a bit of the packet just added, once its ICRC is computed. Its payload must have been
  /// `fleeting`. `bit` is taken modulo the packet's bits.
  void corrupt_last(std::uint32_t bit) {
    if (open_->count != 0) open_->entries[open_->count - 1].corrupt = bit;
  }

  void flush();
  std::size_t batched() const { return open_->count; }

  void hire_courier(std::uint32_t most_busy);
  void lend(bool lending) { lending_ = lending && courier_; }
  bool borrows_payloads() const {
    return borrowing_end_ > collected_ && courier_->sent() < borrowing_end_;
  }
  void settle() {
    if (collected_ != handed_) collect(handed_);
  }

  bool batching() const { return transmitter_.batching(); }
  int take_error() { return std::exchange(error_, 0); }

 private:
  using Batches = std::array<Batch, 6>;

  bool has_room(std::size_t size) const;
  std::span<std::byte> room() const { return std::span(open_->buffer).subspan(buffer_used_); }
  void append(std::size_t head_size, std::span<const std::byte> payload, bool copied);
  void reclaim(std::size_t nearest, std::size_t size) const;
  bool suits_courier();
  void collect(std::uint64_t end);
  void account(const Batch::Outcome& outcome);

  NicCounters& counters_;
  int error_ = 0;
  std::unique_ptr<Batches> batches_;

  Batch* open_;
  std::size_t batch_size_ = 0;
  std::size_t buffer_used_ = 0;
  bool ended_ = false;    ///< By a shorter packet.
  bool borrows_ = false;  ///< It has a payload that was not copied.

  bool lending_ = false;
  std::uint32_t streak_ = 0;
  // These count the courier's batches.
  std::uint64_t handed_ = 0;
  std::uint64_t collected_ = 0;
  std::uint64_t borrowing_end_ = 0;

  alignas(64) Transmitter transmitter_;
  std::unique_ptr<Courier> courier_;  // Last, so that its thread ends first.
};

}  // namespace wv::link
