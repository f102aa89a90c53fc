#include "local/link.hpp"

#include <sys/socket.h>

#include <utility>

#include "base/fail.hpp"
#include "base/local_socket.hpp"
#include "base/log.hpp"

namespace wv::local {

Link::Link(const Settings& settings, gpu::Runtime& runtime, GpuWords words,
           const nic::PathQueue& queue, ProtectionDomain domain)
    : settings_(settings),
      domain_(domain),
      table_(std::make_unique<Table>(runtime, words)),
      queue_(&queue) {}

void Link::dial(const Address& peer) {
  const std::lock_guard lock(mutex_);
  base::FileDescriptor socket =
      base::connect_locally(socket_name(peer.roce().ip, peer.roce().port));
  if (!socket) {
    why_ended_ =
        fmt::format("the peer's offers cannot be reached ({}); see its log, and `ulimit -n`",
                    base::error_text());
    return;
  }
  const std::optional<pid_t> process = base::peer_of_same_user(socket);
  if (!process || !tell(socket.get(), Greeting{peer.roce().queue_number, peer.extension().token})) {
    why_ended_ = process ? "the peer has hung up" : "another user holds the peer's socket name";
    return;
  }
  same_process_ = process == ::getpid();
  socket_ = std::move(socket);
}

void Link::await_welcome() {
  std::unique_lock lock(mutex_);
  welcome_.wait_for(lock, kSetUpPatience, [this] { return welcomed_ || !why_ended_.empty(); });
}

void Link::close() {
  end("the queue is closed");
  const std::scoped_lock lock(changing_);
  table_.reset();
}

std::string Link::why_not_mapped(const RemoteSpan& span) const {
  const std::lock_guard lock(mutex_);
  if (!why_ended_.empty()) return why_ended_;
  const auto found = known_.find(span.key());
  if (found == known_.end()) {
    return fmt::format(
        "the peer has not offered it: it is host memory, of another domain, deregistered or not "
        "among the peer's first {} GPU and pinned regions, or the peer has yet to connect",
        detail::kMaxMappedRegions);
  }
  const Known& region = found->second;
  if (!memory::lies_within(span.address() - region.address, span.size(), region.size)) {
    return "it lies outside its region";
  }
  return region.why_not;
}

int Link::socket() const {
  const std::lock_guard lock(mutex_);
  return why_ended_.empty() ? socket_.get() : -1;
}

std::optional<Notice> Link::receive() {
  Notice notice;
  if (!hear(socket_.get(), notice)) {
    end(fmt::format("the peer's queue has failed or closed, or its NIC serves over {} others",
                    2 * detail::kMaxMappingQueues));
    return {};
  }
  const Offer& offer = notice.offer;
  if (notice.kind != Notice::Kind::withdrawal) {
    const std::lock_guard lock(mutex_);
    if (notice.kind == Notice::Kind::offer) {
      known_[offer.key] = {notice.serial, offer.address, offer.size, "it is still being mapped"};
    }
    return notice;
  }
  const std::lock_guard changing(changing_);
  {
    const std::lock_guard lock(mutex_);
    known_.erase(offer.key);
  }
  if (table_ && table_->shut(offer.key, nic::now() + settings_.timeout)) answer(notice);
  return {};
}

void Link::end_if_failed() {
  std::unique_lock lock(mutex_);
  if (queue_ == nullptr || queue_->status() == Status::ok) return;
  lock.unlock();
  end("the queue has failed");
}

bool Link::is_current(const Notice& notice) const {
  const std::lock_guard lock(mutex_);
  const auto found = known_.find(notice.offer.key);
  return why_ended_.empty() && found != known_.end() && found->second.serial == notice.serial;
}

void Link::take_up(const Notice& notice, Mappings& mappings) {
  const Offer& offer = notice.offer;
  if (notice.kind == Notice::Kind::welcome) {
    const std::lock_guard lock(mutex_);
    welcomed_ = true;
    welcome_.notify_all();
  } else if (is_current(notice)) {
    std::shared_ptr<const cuda::Mapping> mapping;
    std::string why_not;
    try {
      mapping = mappings.map(offer.allocation, same_process_);
    } catch (const Error& error) {
      why_not = error.what();
    }
    const std::lock_guard changing(changing_);
    if (is_current(notice)) {
      if (mapping && !table_->open(offer, std::move(mapping), nic::now() + settings_.timeout)) {
        why_not = "this end's GPU was stalled when it was offered; register it again";
      }
      if (!why_not.empty()) {
        base::log(settings_.log, LogLevel::info,
                  fmt::format("a peer's {} bytes at {:#x} are reached through the NIC: {}",
                              offer.size, offer.address, why_not));
      }
      const std::lock_guard lock(mutex_);
      known_[offer.key].why_not = std::move(why_not);
    }
  }
  answer(notice);
}

/// A full socket means that the owner is stopped, and a lost answer costs it only a wait.
void Link::answer(const Notice& notice) const { tell(socket_.get(), Answer{notice.serial}); }

void Link::end(std::string why) {
  const std::lock_guard changing(changing_);
  if (!table_) return;
  table_->shut_all(nic::now() + settings_.timeout);
  const std::lock_guard lock(mutex_);
  if (why_ended_.empty()) why_ended_ = std::move(why);
  queue_ = nullptr;
  known_.clear();
  if (socket_) ::shutdown(socket_.get(), SHUT_RDWR);
  welcome_.notify_all();
}

}  // namespace wv::local
