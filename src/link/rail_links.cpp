#include "link/rail_links.hpp"

#include <sys/epoll.h>

#include <utility>

#include "base/fail.hpp"

namespace wv::link {

std::vector<std::unique_ptr<RailLinks>> RailLinks::open(std::span<const Interface> rails,
                                                        const Settings& settings,
                                                        std::uint32_t lanes) {
  std::vector<std::unique_ptr<RailLinks>> all;
  for (std::uint32_t rail = 0; rail < rails.size(); ++rail) {
    std::vector<std::unique_ptr<UdpLink>> links = UdpLink::open(rails[rail], settings, lanes, rail);
    lanes = static_cast<std::uint32_t>(links.size());
    all.resize(lanes);
    for (std::uint32_t lane = 0; lane < lanes; ++lane) {
      if (!all[lane]) all[lane] = std::make_unique<RailLinks>();
      all[lane]->links_.push_back(std::move(links[lane]));
    }
  }
  for (const std::unique_ptr<RailLinks>& lane : all) {
    if (lane->size() > 1) lane->watch_all();
  }
  return all;
}

void RailLinks::watch_all() {
  poller_ = base::FileDescriptor(epoll_create1(EPOLL_CLOEXEC));
  for (const std::unique_ptr<UdpLink>& link : links_) {
    epoll_event event{.events = EPOLLIN, .data = {}};
    if (!poller_ || epoll_ctl(poller_.get(), EPOLL_CTL_ADD, link->descriptor(), &event) != 0) {
      base::fail("cannot watch the rails' sockets: {}; raise `ulimit -n`", base::error_text());
    }
  }
}

}  // namespace wv::link
