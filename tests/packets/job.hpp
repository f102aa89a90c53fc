// What the tests' kernels and CPU threads do with packets.
#pragma once

#include <cstdint>

#include "warpverbs/packets.hpp"

namespace wv::test {

WV_HOST_DEVICE inline std::uint32_t digest(const std::byte* data, std::uint32_t size) {
  std::uint32_t sum = size;
  for (std::uint32_t i = 0; i < size; ++i) sum = sum * 31 + load_u8(data + i);
  return sum;
}

struct Record {
  std::uint64_t timestamp;
  std::uint32_t length;
  std::uint32_t batch_size;
  std::uint32_t whole;  ///< Digests, as are the next two: of the packet, and of what was gathered.
  std::uint32_t headers;
  std::uint32_t payload;
  bool has_right_checksums;
};

struct Worker {
  Status status;  ///< Of its last call.
  std::uint64_t packets;
};

struct Job {
  enum class Sink : std::uint8_t { record, ring, echo };
  static constexpr std::uint32_t kBatch = 40;
  static constexpr std::uint32_t kHeaderStride = 48;
  static constexpr std::uint32_t kOwnHeader = 4;

  /// A worker's own GPU memory.
  struct Scratch {
    GatheredPayload index[kBatch];
    std::byte headers[kBatch * kHeaderStride];
    std::byte payloads[kBatch * 9000];
  };

  PacketReceiver queue;
  BatchRing ring;
  PacketSender sender;
  bool from_ring = false;
  bool fills_batches = false;
  Sink sink = Sink::record;
  Timeout timeout;
  Record* records = nullptr;  ///< By the packets' sequence.
  Worker* workers = nullptr;
  Scratch* scratch = nullptr;
};

template <class Scope>
WV_HOST_DEVICE Status record_batch(const Scope& scope, const Job& job, const PacketBatch& batch,
                                   Job::Scratch& scratch) {
  const auto group = detail::group_of(scope);
  const Gathered gathered =
      gather_payloads(scope, batch,
                      {scratch.payloads, sizeof scratch.payloads, scratch.index, scratch.headers,
                       Job::kHeaderStride, Job::kOwnHeader});
  for (std::uint32_t i = group.rank(); i < gathered.packets; i += group.size()) {
    const Packet packet = batch[i];
    const GatheredPayload at = scratch.index[i];
    const std::uint64_t next =
        i + 1 < gathered.packets ? scratch.index[i + 1].offset : gathered.bytes;
    job.records[batch.sequence() + i] = {
        packet.timestamp,
        packet.length,
        batch.size(),
        digest(packet.data, packet.length),
        digest(scratch.headers + i * Job::kHeaderStride, at.header_length),
        digest(scratch.payloads + at.offset, static_cast<std::uint32_t>(next - at.offset)),
        verify_checksums(packet, parse_headers(packet))};
  }
  return gathered.status;
}

/// The first packet by `send`, and the others built in reserved slots.
template <class Scope>
WV_HOST_DEVICE Status echo_batch(const Scope& scope, const Job& job, const PacketBatch& batch) {
  const auto group = detail::group_of(scope);
  const Status status = job.sender.send(scope, batch[0].data, batch[0].length, batch[0].timestamp);
  if (status != Status::ok || batch.size() == 1) return status;
  const SendBatch out = job.sender.reserve(scope, batch.size() - 1);
  for (std::uint32_t i = group.rank(); i < out.size(); i += group.size()) {
    const Packet packet = batch[i + 1];
    std::byte* frame = out.frame(i);
    for (std::uint32_t at = 0; at < packet.length; ++at) frame[at] = packet.data[at];
    store_be16(frame + 40, 0x1234);
    fill_checksums(frame, packet.length);
    out.set(i, packet.length, packet.timestamp);
  }
  return out.commit(scope) == Status::ok ? job.sender.flush(scope) : out.status();
}

/// Until a call fails, or there are no more packets.
template <class Scope>
WV_HOST_DEVICE void run_job(const Scope& scope, const Job& job, std::uint32_t worker) {
  Worker result{Status::ok, 0};
  while (result.status == Status::ok) {
    Handoff next;
    if (job.from_ring) {
      next = job.ring.pop(scope, job.timeout);
      if (next.note != next.batch.sequence()) next.status = Status::bad_response;
    } else {
      next.batch = job.fills_batches ? job.queue.receive(scope, Job::kBatch, job.timeout)
                                     : job.queue.receive_some(scope, Job::kBatch, job.timeout);
      next.status = next.batch.status();
    }
    result = {next.status, result.packets + next.batch.size()};
    if (next.status != Status::ok) break;
    if (job.sink == Job::Sink::ring) {
      result.status = job.ring.push(scope, next.batch, next.batch.sequence());
      continue;
    }
    result.status = job.sink == Job::Sink::echo
                        ? echo_batch(scope, job, next.batch)
                        : record_batch(scope, job, next.batch, job.scratch[worker]);
    next.batch.release(scope);
  }
  if (detail::group_of(scope).rank() == 0) job.workers[worker] = result;
}

}  // namespace wv::test
