#include "transport/send_queue.hpp"

#include <new>

#include "transport/pieces.hpp"

namespace wv::transport {
namespace {

/// Checks all of a request before any of it is sent, and fills in what follows from its buffers.
Status admit(const Context& context, Work& work) {
  const SendRequest& request = work.request;
  if (request.refusal != Status::ok) return request.refusal;
  const std::uint64_t size = request.local.size();
  if (size > kMaxMessageSize || request.local.segments.size() > kMaxSegments) {
    return Status::too_large;
  }
  const bool atomic = request.verb == Verb::fetch_add || request.verb == Verb::compare_swap;
  if (atomic && size != 8 && size != 0) return Status::invalid_argument;
  if (work.awaits_data() && (request.local.is_inline || context.send.max_reads == 0)) {
    return Status::invalid_argument;
  }
  Pieces pieces;
  const Access wanted = work.awaits_data() ? Access::local_write : Access::none;
  if (!pieces.resolve(context, request.local, 0, size, wanted)) return Status::local_access_error;
  work.size = static_cast<std::uint32_t>(size);
  work.packets = context.packets_for(size);
  work.fetches = !work.awaits_data() && pieces.on_gpu();
  return Status::ok;
}

}  // namespace

void SendQueue::push(const Context& context, const SendRequest& request) {
  // Made in place: an assignment would go through a copy on the stack.
  Work& work = *::new (&works_[tail_++])
      Work{.request = request, .first = end_, .packets = 1, .after = request.fence ? reads_end_ : 0};
  work.error = admit(context, work);
  end_ = work.end();
  if (work.awaits_data()) reads_end_ = tail_;
}

}  // namespace wv::transport
