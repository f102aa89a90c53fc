// One reliable-connection queue pair of the device, and its send queue.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/clock.hpp"
#include "verbs/device.hpp"
#include "warpverbs/address.hpp"
#include "warpverbs/status.hpp"

namespace wv::verbs {

/// Which of a connection's work a completion is for.
enum class Work : std::uint8_t { request, receive, tunnel_send, tunnel_receive, loopback };

/// A work request's ID: the connection's number, the kind of work and the low half of a count.
constexpr std::uint64_t work_id(std::uint32_t connection, Work work, std::uint64_t count) {
  return std::uint64_t{connection} << 40 | static_cast<std::uint64_t>(work) << 32 |
         (count & 0xffff'ffff);
}
constexpr std::uint32_t connection_of(std::uint64_t id) {
  return static_cast<std::uint32_t>(id >> 40);
}
constexpr Work work_of(std::uint64_t id) { return static_cast<Work>(id >> 32 & 0xff); }

/// What the roce path would say of a request that ended so.
Status status_of(ibv_wc_status status);

/// What the channels of one connection share.
struct Site {
  const Device& device;
  const Domain& domain;
  ibv_cq* completions = nullptr;
  std::uint32_t connection = 0;
  std::uint32_t first_psn = 0;
};

class Channel {
 public:
  /// Ready for receives to be posted. Throws `Error`.
  Channel(const Site& site, std::uint32_t sends, std::uint32_t receives, std::uint32_t segments);

  /// Makes it ready to send. The device retries for at least `patience`. Throws `Error`.
  void connect(const RoceEndpoint& peer, Duration patience);

  /// The device stops touching memory for it, and stops answering its peer.
  void close();

  // Each returns whether the device took it.
  bool post(ibv_send_wr& first);
  bool post_receive(Work work, std::uint64_t count, std::span<const ibv_sge> segments);

  const Site& site() const { return site_; }
  std::uint32_t number() const { return handle_->qp_num; }
  std::uint32_t max_inline() const { return max_inline_; }

 private:
  void modify(ibv_qp_attr& attributes, int mask, const std::string& doing);

  const Site site_;
  Owned<ibv_qp> handle_{nullptr, nullptr};
  std::uint32_t max_inline_ = 0;
};

/// Chains requests, so that one doorbell and one completion serve a batch, and lends registered
/// bytes to those whose own are not. Requests are numbered from 1.
class Poster {
 public:
  static constexpr std::uint32_t kDepth = 256;

  /// `scratch` is the bytes to lend, at least four times the most for one request.
  Poster(Channel& channel, Work work, std::size_t scratch);

  /// Whether two more requests fit, with `bytes` lent to them.
  bool has_room(std::size_t bytes = 0) const;

  /// Bytes, aligned to 8, that stay as they are until the next request added has completed.
  ibv_sge lend(std::size_t size);

  // Each returns the request's number.
  std::uint64_t add(const ibv_send_wr& request, std::span<const ibv_sge> segments);
  std::uint64_t add_copy(ibv_send_wr request, std::span<const std::byte> bytes);

  /// Hands over what was added. Returns whether there was anything.
  bool ring();

  void on_completion(const ibv_wc& completion);

  std::uint64_t added() const { return added_; }
  std::uint64_t completed() const { return completed_; }
  bool busy() const { return completed_ != added_; }
  /// Of the first request that has not completed.
  Status failure() const { return failure_; }

 private:
  static constexpr std::size_t kBatch = 64;

  Channel& channel_;
  const Work work_;
  const Pinned scratch_;
  std::uint64_t added_ = 0;
  std::uint64_t completed_ = 0;
  Status failure_ = Status::ok;
  std::uint64_t lent_ = 0;
  std::uint64_t returned_ = 0;
  std::array<std::uint64_t, kDepth> lent_after_{};

  std::size_t chained_ = 0;
  std::size_t segments_used_ = 0;
  std::array<ibv_send_wr, kBatch> chain_{};
  std::array<ibv_sge, 2 * kBatch> segments_{};
};

/// A request with nothing but its target.
ibv_send_wr remote_request(ibv_wr_opcode opcode, std::uint64_t address, std::uint32_t key);

}  // namespace wv::verbs
