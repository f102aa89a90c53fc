// One end's work on one queue, and what came of it. CPU threads and kernels share these.
#pragma once

#include <cstdint>

#include "perf/case.hpp"
#include "warpverbs/operation.hpp"

namespace wv::cli {

/// The parts of one end's memory that a queue uses, as that end or as its peer names them.
template <class Bytes, class Word>
struct Parts {
  Bytes source;
  Bytes target;
  Word progress;  ///< Advanced by the test's own writes.
  Word ready;     ///< The peer has started.
  Word done;      ///< The peer has finished.
  Word release;   ///< The same beside the data, for a block that only lends its warps to the NIC.
};

struct Job {
  Case spec;
  bool initiator = false;
  Parts<Span, Signal> own;
  Parts<RemoteSpan, RemoteSignal> peer;

  WV_HOST_DEVICE Span source(std::uint32_t slot) const {
    return own.source.subspan(slot * spec.size, spec.size);
  }
  WV_HOST_DEVICE Span target(std::uint32_t slot) const {
    return own.target.subspan(slot * spec.size, spec.size);
  }

  /// `count` is what the peer's `progress` is set to, if the write sets it.
  WV_HOST_DEVICE Operation write(std::uint32_t slot, std::uint64_t count) const {
    Extras extras = then_set(peer.progress, spec.signal == SignalAction::add ? 1 : count);
    extras.signal_action = spec.signal;
    const std::uint64_t offset = spec.writes_round_numbers() ? 0 : slot * spec.size;
    return op::write(peer.target.subspan(offset, spec.size), source(slot), extras);
  }

  WV_HOST_DEVICE Operation read(std::uint32_t slot) const {
    return op::read(target(slot), peer.source.subspan(slot * spec.size, spec.size));
  }

  /// What `read-lat` or `atomic-lat` times.
  WV_HOST_DEVICE Operation round_trip(std::uint32_t slot) const {
    return spec.is_read() ? read(slot) : op::fetch_add(target(slot), peer.source, 1);
  }

  /// Operation `index` of a bandwidth test. Scopes post in any order, so all set the same count.
  WV_HOST_DEVICE Operation streamed(std::uint32_t index) const {
    const std::uint32_t slot = index % spec.slots;
    if (spec.test == Test::write_bw) return write(slot, spec.operations());
    return spec.test == Test::read_bw ? read(slot) : op::send(source(slot));
  }

  /// Whether this end only waits while the peer works on its memory.
  WV_HOST_DEVICE bool is_passive() const { return !initiator && !spec.is_ping_pong(); }
};

struct Outcome {
  Status status = Status::pending;
  std::uint64_t start_ns = 0;  ///< On a clock that all the queues of one end share.
  std::uint64_t stop_ns = 0;
  std::uint64_t ticks = 0;  ///< The same interval on the finer clock that times each round.
};

}  // namespace wv::cli
