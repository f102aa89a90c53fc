#include "local/importer.hpp"

#include "base/thread.hpp"

namespace wv::local {

Importer::Importer(gpu::Platform& platform, int ordinal)
    : mappings_(platform, ordinal),
      listener_(base::start_thread("wv-links", [this] { listen(); })) {
  try {
    mapper_ = base::start_thread("wv-mapper", [this] { map(); });
  } catch (const Error&) {
    stop();
    throw;
  }
}

Importer::~Importer() { stop(); }

void Importer::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  poller_.wake();
  work_.notify_one();
  listener_.join();
  if (mapper_.joinable()) mapper_.join();
}

void Importer::serve(std::shared_ptr<Link> link) {
  const std::lock_guard lock(mutex_);
  links_.push_back(std::move(link));
  poller_.wake();
}

void Importer::listen() {
  std::vector<pollfd> sockets;
  for (std::unique_lock lock(mutex_); !stopping_; lock.lock()) {
    std::erase_if(links_, [](const std::shared_ptr<Link>& link) { return link->socket() < 0; });
    const std::vector<std::shared_ptr<Link>> links = links_;
    lock.unlock();
    sockets.clear();
    for (const std::shared_ptr<Link>& link : links) sockets.push_back({link->socket(), POLLIN, 0});
    poller_.sleep(sockets, !links.empty());
    for (std::size_t i = 0; i < links.size(); ++i) {
      links[i]->end_if_failed();
      const std::optional<Notice> notice =
          sockets[i].revents != 0 && links[i]->socket() >= 0 ? links[i]->receive() : std::nullopt;
      if (!notice) continue;
      const std::lock_guard again(mutex_);
      to_take_up_.emplace_back(links[i], *notice);
      work_.notify_one();
    }
  }
}

void Importer::map() {
  for (std::unique_lock lock(mutex_);; lock.lock()) {
    work_.wait(lock, [this] { return stopping_ || !to_take_up_.empty(); });
    if (stopping_) return;
    const auto [link, notice] = std::move(to_take_up_.front());
    to_take_up_.pop_front();
    lock.unlock();
    link->take_up(notice, mappings_);
  }
}

}  // namespace wv::local
