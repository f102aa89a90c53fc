#pragma once

#include <cstdint>

namespace wv::transport {

/// What a queue pair reports apart from its completions. Each names its `IBV_EVENT_`.
enum class Event : std::uint8_t {
  established,    ///< COMM_EST: the first request came while it was only ready to receive.
  drained,        ///< SQ_DRAINED
  shared_limit,   ///< SRQ_LIMIT_REACHED, which belongs to its shared receive queue.
  access_error,   ///< QP_ACCESS_ERR: it refused a request for its key, rights or range.
  request_error,  ///< QP_REQ_ERR: it refused a request for its form.
  fatal,          ///< QP_FATAL: a completion queue overflowed, or the GPU stalled.
  last_receive,   ///< QP_LAST_WQE_REACHED: it has failed, and takes no more shared receives.
};

/// The events that nobody has taken yet. They come out in the order above, each once.
class Events {
 public:
  void raise(Event event) { raised_ |= 1U << static_cast<unsigned>(event); }

  bool take(Event& event) {
    if (raised_ == 0) return false;
    event = static_cast<Event>(__builtin_ctz(raised_));
    raised_ &= raised_ - 1;
    return true;
  }

 private:
  std::uint32_t raised_ = 0;
};

}  // namespace wv::transport
