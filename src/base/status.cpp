#include "warpverbs/status.hpp"

namespace wv {
namespace {

struct Words {
  const char* name;
  const char* sentence;
};

// A switch, so that the compiler reports a status without words.
Words words_for(Status status) {
  switch (status) {
    case Status::ok:
      return {"ok", "The operation succeeded."};
    case Status::pending:
      return {"pending", "The operation has not finished yet; poll again or wait for it."};
    case Status::timeout:
      return {"timeout",
              "The wait's deadline passed and the peer is not known to be dead; wait again, or "
              "raise WARPVERBS_TIMEOUT."};
    case Status::expired:
      return {"expired",
              "Later receives have overwritten this one's result; ask sooner, or raise "
              "QueueOptions::receive_depth."};
    case Status::peer_dead:
      return {"peer_dead",
              "The peer stopped answering; check that it runs, has connected its queue and can be "
              "reached, or raise WARPVERBS_PEER_TIMEOUT."};
    case Status::peer_slow:
      return {"peer_slow",
              "The peer answers but held the operation up past the timeout, because it posted no "
              "receive or its GPU is busy; post the receive, or raise WARPVERBS_TIMEOUT."};
    case Status::remote_access_error:
      return {"remote_access_error",
              "The peer refused the key, the rights or the range; check that its region is still "
              "registered, allows this access and is in its queue's protection domain."};
    case Status::remote_invalid_request:
      return {"remote_invalid_request",
              "The peer refused the request as invalid; check that its receive is large enough and "
              "that both ends use the same MTU."};
    case Status::remote_operation_error:
      return {"remote_operation_error",
              "The peer could not carry out a valid request; the status of its queue says why."};
    case Status::local_access_error:
      return {"local_access_error",
              "A local span has a bad key, lacks the rights or is in another protection domain; "
              "keep its region registered with this NIC until the operation completes."};
    case Status::receive_too_small:
      return {"receive_too_small",
              "The peer sent more bytes than the receive holds; post a larger receive."};
    case Status::out_of_range:
      return {"out_of_range",
              "A span does not fit its region, or a target is shorter than its source; check the "
              "offsets and sizes."};
    case Status::misaligned:
      return {"misaligned",
              "The word of an atomic or a signal is not aligned; give it an address that is a "
              "multiple of 8."};
    case Status::too_large:
      return {"too_large",
              "A size or a count is past a limit in warpverbs/limits.hpp; split the operation."};
    case Status::invalid_argument:
      return {"invalid_argument",
              "The call cannot take these arguments, such as an immediate on a read, two signals, "
              "or a ticket of another queue."};
    case Status::not_connected:
      return {"not_connected", "The queue has no peer yet; call Queue::connect first."};
    case Status::bad_response:
      return {"bad_response",
              "The peer's response broke the protocol; check that both ends use the same MTU, and "
              "set WARPVERBS_CAPTURE to see the packets."};
    case Status::refused_request:
      return {"refused_request",
              "This end refused a bad request from the peer, which fails the queue; the status of "
              "the peer's operation says what was wrong."};
    case Status::gpu_stalled:
      return {"gpu_stalled",
              "The local GPU moved none of this queue's data for the whole timeout; make kernels "
              "wait with DeviceQueue::wait instead of spinning, or raise WARPVERBS_TIMEOUT."};
    case Status::queue_stuck:
      return {
          "queue_stuck",
          "A post found no room for the whole timeout. Post fewer unused receives than "
          "receive_depth, and commit every reserved batch; after one that was not, close the NIC."};
    case Status::completion_overflow:
      return {
          "completion_overflow",
          "More completions arrived than their queue holds; poll more often, or make it deeper."};
    case Status::flushed:
      return {"flushed",
              "The operation was dropped behind an earlier failure; Queue::status names that one."};
    case Status::closed:
      return {"closed",
              "The queue was destroyed or the handle is empty; keep the Queue alive while it is in "
              "use."};
    case Status::stream_timeout:
      return {"stream_timeout",
              "A wait on a stream passed its deadline, and what followed it ran without the data; "
              "check that the peer takes the matching step, or raise WARPVERBS_TIMEOUT."};
    case Status::stream_aborted:
      return {"stream_aborted",
              "A wait on another queue of the same sequence failed; that queue's status says why."};
    case Status::collective_timeout:
      return {"collective_timeout",
              "A rank did not reach a collective in time; check that all ranks make the same "
              "calls, or raise CollectiveOptions::timeout."};
    case Status::collective_mismatch:
      return {"collective_mismatch",
              "Two ranks made different calls; give every rank the same count, type and "
              "reduction, in the same order."};
    case Status::collective_aborted:
      return {"collective_aborted",
              "A collective failed on another rank; Collectives::status there names the cause."};
    case Status::counter_failed:
      return {"counter_failed",
              "A counter that this queue's work waited for has failed or been destroyed; "
              "Counter::status names the cause."};
    case Status::cancelled:
      return {"cancelled",
              "The counter was aborted, or deferred work that would have added to it was "
              "cancelled."};
    case Status::deferred_full:
      return {"deferred_full",
              "The queue holds as much deferred work as it can; wait for some to complete, or "
              "raise QueueOptions::depth or receive_depth."};
    case Status::device_error:
      return {"device_error",
              "The RDMA device failed, or refused a valid request; the kernel's log may say why."};
    case Status::interrupted:
      return {"interrupted",
              "This thread's Interruption ended the call; what was posted before it goes on."};
  }
  return {"unknown", "This value is not a status."};
}

}  // namespace

const char* to_string(Status status) noexcept { return words_for(status).name; }

const char* describe(Status status) noexcept { return words_for(status).sentence; }

}  // namespace wv
