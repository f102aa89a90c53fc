// The waits of `DeviceQueue`.
#pragma once

#include <cstdint>

#include "warpverbs/detail/receive_result.hpp"
#include "warpverbs/detail/wait.hpp"
#include "warpverbs/operation.hpp"
#include "warpverbs/timeout.hpp"

namespace wv::detail {

template <class Group>
WV_HOST_DEVICE Status wait_completion(const Group& group, const QueueHandle& queue, Ticket ticket,
                                      Timeout timeout) {
  if (queue.state == nullptr) return Status::closed;
  const Status status = check_ticket(ticket, issuer_of(queue.number, true));
  if (status != Status::ok) return status;
  return wait_until(group, queue, Goal::completion, &queue.state->completed.value,
                    completion_word(ticket.number), timeout.nanoseconds_or(queue.timeout));
}

template <class Group>
WV_HOST_DEVICE Status wait_all(const Group& group, const QueueHandle& queue, Timeout timeout) {
  if (queue.state == nullptr) return Status::closed;
  group.sync();  // So that the count includes what each thread of the group has posted.
  const Word posted = group.team().broadcast(peek(&queue.state->posted));
  return wait_completion(group, queue, {posted, Status::ok}, timeout);
}

template <class Group>
WV_HOST_DEVICE Status wait_signal(const Group& group, const QueueHandle& queue, Signal signal,
                                  Word value, Timeout timeout) {
  if (queue.state == nullptr) return Status::closed;
  if (signal.word.size() != 8) return Status::out_of_range;
  if (signal.word.address() % 8 != 0) return Status::misaligned;
  if (signal.word.kind() == MemoryKind::host) return Status::invalid_argument;
  return wait_until(group, queue, Goal::signal, signal.word.data<Word>(), value,
                    timeout.nanoseconds_or(queue.timeout));
}

/// Of a receive that has completed.
template <class Group>
WV_HOST_DEVICE Received result_of(const Group& group, const QueueHandle& queue, Word ticket) {
  const auto team = group.team();
  const ReceiveResult& result = results_of(queue.state)[result_index(ticket, queue.receive_depth)];
  const Word size_and_immediate = team.broadcast(acquire(&result.size_and_immediate));
  const Word flags = team.broadcast(acquire(&result.flags));
  const Word completed = team.broadcast(peek(&queue.state->received));
  return group.share(unpack({size_and_immediate, flags}, ticket, completed, queue.receive_depth));
}

template <class Group>
WV_HOST_DEVICE Received wait_receive(const Group& group, const QueueHandle& queue,
                                     ReceiveTicket ticket, Timeout timeout) {
  Received received;
  received.status =
      queue.state == nullptr ? Status::closed : check_ticket(ticket, issuer_of(queue.number, true));
  if (received.status != Status::ok || ticket.number == 0) return received;
  received.status = wait_until(group, queue, Goal::receive, &queue.state->received, ticket.number,
                               timeout.nanoseconds_or(queue.timeout));
  return received.status == Status::ok ? result_of(group, queue, ticket.number) : received;
}

}  // namespace wv::detail
