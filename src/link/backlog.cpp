#include "link/backlog.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "link/socket.hpp"

namespace wv::link {

BacklogProbe::BacklogProbe()
    : socket_(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG)) {}

// It is the one bit that anyone may set and read back, and these sockets send no multicast.
void mark_as_further_lane(int socket) { set_option(socket, IPPROTO_IP, IP_MULTICAST_LOOP, 0); }

// With no packet to steer, the kernel picks among the lanes by a hash of the flow.
std::optional<std::uint32_t> BacklogProbe::at(const Route& route) {
  for (std::uint32_t tries = 0; tries < 16 * kMaxLanes; ++tries, ++source_port_) {
    const std::optional<Answer> answer = ask(route);
    if (!answer) break;
    if (!answer->further_lane) return answer->backlog;
  }
  return std::nullopt;
}

// The kernel names the socket that a packet of this flow would reach, before `send` returns.
std::optional<BacklogProbe::Answer> BacklogProbe::ask(const Route& route) const {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } question{};
  question.header = {sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0};
  const bool ipv4 = route.peer().ip.is_v4();
  question.body.sdiag_family = ipv4 ? AF_INET : AF_INET6;
  question.body.sdiag_protocol = IPPROTO_UDP;
  inet_diag_sockid& flow = question.body.id;
  flow.idiag_sport = htons(source_port_);
  flow.idiag_dport = htons(route.peer().port);
  const std::size_t first = ipv4 ? 12 : 0;
  std::memcpy(flow.idiag_src, &route.source().ip.bytes[first], 16 - first);
  std::memcpy(flow.idiag_dst, &route.peer().ip.bytes[first], 16 - first);
  flow.idiag_cookie[0] = flow.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    inet_diag_msg body;
    std::array<std::byte, 256> attributes;
  } answer{};
  if (::send(socket_.get(), &question, sizeof question, 0) <= 0 ||
      ::recv(socket_.get(), &answer, sizeof answer, 0) <
          static_cast<ssize_t>(NLMSG_LENGTH(sizeof answer.body)) ||
      answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  Answer found{answer.body.idiag_rqueue};
  for (std::span<const std::byte> rest = answer.attributes; rest.size() >= 2 * sizeof(nlattr);) {
    nlattr attribute{};
    std::memcpy(&attribute, rest.data(), sizeof attribute);
    if (attribute.nla_len < sizeof attribute) break;
    if (attribute.nla_type == INET_DIAG_SOCKOPT) {
      inet_diag_sockopt options{};
      std::memcpy(&options, &rest[sizeof attribute], sizeof options);
      found.further_lane = options.mc_loop == 0;
    }
    rest = rest.subspan(std::min<std::size_t>(NLA_ALIGN(attribute.nla_len), rest.size()));
  }
  return found;
}

}  // namespace wv::link
