#pragma once

#include <cstdint>
#include <memory>

#include "base/clock.hpp"
#include "transport/attributes.hpp"
#include "transport/context.hpp"
#include "transport/work.hpp"
#include "wire/packet.hpp"
#include "wire/routing_header.hpp"
#include "wire/train.hpp"

namespace wv::transport {

enum class State : std::uint8_t {
  reset,
  initialized,
  ready_to_receive,
  ready_to_send,
  draining,    ///< SQD: requests that have begun finish, and the others wait.
  send_error,  ///< SQE: an unreliable send failed. Sends are flushed, and receives go on.
  error,
};

/// An RC, UC or UD queue pair with no socket, clock or thread: packets and the time go in,
/// packets and a deadline come out. Its owner checks the ICRC and the sender's address, and calls
/// `transmit` after a post, after a `receive`, after the job queue has collected, and at
/// `deadline`. One thread at a time.
class QueuePair {
 public:
  /// All the references must outlive it. The two completion queues may be the same one.
  QueuePair(const Capacity& capacity, const memory::RegionTable& regions, memory::JobQueue& jobs,
            CompletionQueue& send_completions, CompletionQueue& receive_completions,
            const Profile& profile = {});
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair();

  // The three steps of set-up, in this order. Each throws `Error` in another state, or for an
  // attribute that is out of range.
  void initialize(const Protection& protection);
  void ready_to_receive(const ReceiveAttributes& attributes);
  void ready_to_send(const SendAttributes& attributes);

  /// Throws `Error`, and changes nothing, for a value out of range or one that must wait.
  void adjust(const Adjustment& adjustment);

  /// From `ready_to_send` to `draining`. If `notify`, `Event::drained` follows.
  void drain(bool notify);
  /// Whether it is `draining` and every request that had begun has completed.
  bool drained() const;
  /// From `draining` or `send_error` back to `ready_to_send`.
  void resume();

  /// Enters the error state and completes all work as flushed.
  void fail(Status cause);

  /// Forgets all work without completing it, and can be set up again.
  void reset();

  State state() const { return state_; }
  Status failure() const { return failure_; }  ///< Why it is in the error state.

  /// Any call that changes the queue pair can leave events.
  bool take_event(Event& event) { return context_.events.take(event); }

  wire::Psn next_send_psn() const;
  wire::Psn next_receive_psn() const;

  /// Each returns `ok`, `pending` when its queue is full, or `not_connected` when the state is too
  /// early for it. In the error state work is accepted and completes as flushed. With a
  /// shared receive queue, a receive is an `invalid_argument`.
  Status post_send(const SendRequest& request);
  Status post_receive(const ReceiveRequest& request);
  /// Whether `post_train` may follow for writes of this size.
  bool takes_trains(std::uint32_t size) const {
    return state_ == State::ready_to_send && context_.reliable() && size <= context_.mtu();
  }
  /// Takes one place of the `send_room`, which it needs.
  void post_train(const TrainRequest& train);

  std::uint32_t send_room() const;
  std::size_t receive_room() const;

  /// Takes an intact packet from the connected peer. Its payload is not used after the call,
  /// unless it lies in the job queue's receive space. The rail must be one of the connection's.
  void receive(const wire::Packet& packet, Time now, Origin origin = {});

  /// Takes as many of a train's leading packets as need no special care, and returns how many.
  /// `receive` must get the others. The headers of those that it took may be overwritten.
  std::uint32_t receive_train(const wire::Packet& first, const wire::Train& train,
                              Origin origin = {});

  /// As `receive`, for a datagram queue pair, from anyone. A multicast packet is given to each
  /// queue pair of its group in turn. One with the wrong queue key counts as an access error.
  void receive_datagram(const wire::Packet& packet, const wire::RoutingHeader& routing);

  /// Does everything that is due, for one turn. Returns the number of packets sent; call it again
  /// while that is not zero. An unreliable send completes here, so flush the sink before its
  /// poster is told.
  std::uint32_t transmit(wire::PacketSink& sink, Time now);

  /// When `transmit` must be called if nothing else happens, or `kNever`. While jobs are running
  /// it must also be called now and then, to notice a GPU that has stalled.
  Time deadline() const;

  /// Whether `transmit` can have nothing to do before the next post or packet.
  bool idle() const;
  /// Whether a job may be running for it, even one whose packet asked for no acknowledgement.
  bool may_have_jobs() const;
  /// Whether the peer is still owed a response or an acknowledgement.
  bool owes_peer() const;
  /// The rails that carry nothing until they answer again.
  RailSet suspended_rails() const;
  /// Packets acknowledged so far.
  std::uint64_t progress() const;

  const QueueCounters& counters() const { return context_.counters; }

 private:
  struct Roles;
  void require(State state, const char* step) const;
  bool sends_run() const { return state_ == State::ready_to_send || state_ == State::draining; }
  bool receives_run() const { return state_ >= State::ready_to_receive && state_ != State::error; }
  bool receive_congestion(const wire::Packet& packet, Time now, Origin origin);
  std::uint32_t send_feedback(wire::PacketSink& sink, Time now);
  void receive_request(const wire::Packet& packet, Time now);
  void on_send_failure(Status status);
  void on_refusal(Status status);
  void check_drained();
  void enter_error(Status cause, Status first_send, Status first_receive);

  Capacity capacity_;
  CompletionQueue& send_completions_;
  CompletionQueue& receive_completions_;
  Context context_;
  std::unique_ptr<Roles> roles_;
  State state_ = State::reset;
  Status failure_ = Status::ok;
};

}  // namespace wv::transport
