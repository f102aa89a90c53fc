// Making the NIC's writes to GPU memory visible. They cross the bus posted, and a running kernel
// may see a signal or a completion before them, until a read of that GPU has come back. The CUDA
// call for this can block, so the NIC reads a word itself, through a queue pair that is its own
// peer.
//
// The target's CPU does not see a signal pass. So a signal that follows writes to GPUDirect memory
// is not sent: a *note* of it is written, behind the data, to a ring in the target's host memory.
// The target's lane flushes, and then has its NIC carry the signal out, under the sender's key.
//
// An add to a word in GPU memory always comes as a note, and becomes a job. The NIC would read the
// word and write it back, and lose what a kernel did to it in between.
#pragma once

#include <array>
#include <cstdint>

#include "memory/job_queue.hpp"
#include "verbs/channel.hpp"
#include "verbs/regions.hpp"
#include "warpverbs/detail/layout.hpp"
#include "warpverbs/operation.hpp"

namespace wv::verbs {

struct Note {
  using Entry = detail::Entry<4>;
  static constexpr std::uint32_t kRing = 128;

  SignalAction action = SignalAction::none;  ///< With `none` it only asks for a flush.
  std::uint32_t key = 0;
  std::uint64_t address = 0;  ///< With its `Home`.
  std::uint64_t value = 0;

  bool is_job() const { return action == SignalAction::add && home_of(address) != Home::host; }

  /// As note `index`, counted from 0, of a connection.
  Entry encode(std::uint64_t index) const;
};

class Loopback {
 public:
  /// How far a rising count of arrivals is known to be visible.
  struct Watermark {
    std::uint64_t visible = 0;
    std::uint64_t flushing = 0;
    std::uint64_t read = 0;  ///< The request that flushes them, or zero.
  };

  Loopback(const Site& site, const Regions& regions, ProtectionDomain domain,
           memory::JobQueue& jobs);

  Channel& channel() { return channel_; }
  Poster& poster() { return poster_; }
  const Poster& poster() const { return poster_; }
  const Pinned& notes() const { return notes_; }

  /// Whether arrival `wanted` is visible. If not, it begins to flush all that have `arrived`.
  bool visible(Watermark& mark, std::uint64_t wanted, std::uint64_t arrived);

  bool has_note() const;
  /// Begins the notes that have come, and posts. Returns whether it did anything.
  bool advance();
  bool busy() const {
    return poster_.failure() == Status::ok && (poster_.busy() || applied_ != begun_);
  }
  bool has_jobs() const { return applied_ != landed_; }
  std::uint64_t notes_applied() const { return applied_; }
  /// Whether the note after those has a wrong key, right or range.
  bool refused_note() const { return refused_ && applied_ == begun_; }
  std::uint64_t flushes() const { return flushes_; }

 private:
  struct Begun {
    Note note;
    std::uint64_t request = 0;  ///< The last that it waits for.
    memory::JobId job = 0;
  };

  bool begin_job(Begun& begun);
  bool retire();
  bool read_note(Note& note) const;
  bool allowed(const Note& note) const;
  std::uint64_t flush();
  std::uint64_t apply(const Note& note, bool fence);

  const Regions& regions_;
  const ProtectionDomain own_domain_;
  memory::JobQueue& jobs_;
  const Domain& domain_;
  const Pinned notes_;
  Channel channel_;
  Poster poster_;
  std::uint64_t begun_ = 0;
  std::uint64_t landed_ = 0;  ///< Notes for which the NIC has done its part.
  std::uint64_t applied_ = 0;
  std::uint64_t jobs_end_ = 0;  ///< After the last note that is a job.
  std::array<Begun, Note::kRing> ring_{};
  std::uint64_t flushes_ = 0;
  bool refused_ = false;
};

}  // namespace wv::verbs
