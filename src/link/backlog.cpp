#include "link/backlog.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <sys/socket.h>

#include <cstring>

namespace wv::link {

BacklogProbe::BacklogProbe()
    : socket_(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG)) {}

// The kernel names the socket that a packet of this flow would reach, before `send` returns.
std::optional<std::uint32_t> BacklogProbe::at(const Route& route) const {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } question{};
  question.header = {sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0};
  const bool ipv4 = route.peer().ip.is_v4();
  question.body.sdiag_family = ipv4 ? AF_INET : AF_INET6;
  question.body.sdiag_protocol = IPPROTO_UDP;
  inet_diag_sockid& flow = question.body.id;
  flow.idiag_sport = htons(route.source().port);
  flow.idiag_dport = htons(route.peer().port);
  const std::size_t first = ipv4 ? 12 : 0;
  std::memcpy(flow.idiag_src, &route.source().ip.bytes[first], 16 - first);
  std::memcpy(flow.idiag_dst, &route.peer().ip.bytes[first], 16 - first);
  flow.idiag_cookie[0] = flow.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  const bool answered = ::send(socket_.get(), &question, sizeof question, 0) > 0 &&
                        ::recv(socket_.get(), &answer, sizeof answer, 0) == sizeof answer &&
                        answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
  return answered ? std::optional(answer.body.idiag_rqueue) : std::nullopt;
}

}  // namespace wv::link
