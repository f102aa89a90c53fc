#include "link/pfc.hpp"

#include <fmt/ranges.h>
#include <linux/dcbnl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/fail.hpp"
#include "base/file_descriptor.hpp"

namespace wv::link {
namespace {

using Attributes = std::span<const std::byte>;

constexpr const char* kNoPfcReported = "the driver reports none";

template <class T>
std::optional<T> read_front(std::span<const std::byte> bytes) {
  if (bytes.size() < sizeof(T)) return std::nullopt;
  T value{};
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

/// The payload of the first attribute of a type. Empty if there is none.
Attributes find_attribute(Attributes rest, int type) {
  while (const std::optional<nlattr> header = read_front<nlattr>(rest)) {
    const std::size_t size = header->nla_len;
    if (size < sizeof(nlattr) || size > rest.size()) break;
    if ((header->nla_type & NLA_TYPE_MASK) == type) return rest.first(size).subspan(sizeof(nlattr));
    rest = rest.subspan(std::min<std::size_t>(NLA_ALIGN(size), rest.size()));
  }
  return {};
}

std::optional<Pfc> ieee_state(Attributes all) {
  const auto found =
      read_front<ieee_pfc>(find_attribute(find_attribute(all, DCB_ATTR_IEEE), DCB_ATTR_IEEE_PFC));
  if (!found) return std::nullopt;
  Pfc::Pauses pauses;
  std::ranges::copy(found->requests, pauses.sent.begin());
  std::ranges::copy(found->indications, pauses.received.begin());
  Pfc state{"ieee", {}, pauses};
  for (std::size_t priority = 0; priority < IEEE_8021Q_MAX_PRIORITIES; ++priority) {
    if ((found->pfc_en >> priority & 1) != 0) state.priorities.push_back(priority);
  }
  return state;
}

std::optional<Pfc> cee_state(Attributes all) {
  const Attributes found = find_attribute(find_attribute(all, DCB_ATTR_CEE), DCB_ATTR_CEE_PFC);
  if (found.empty()) return std::nullopt;
  Pfc state{"cee"};
  for (int priority = 0; priority < IEEE_8021Q_MAX_PRIORITIES; ++priority) {
    const Attributes setting = find_attribute(found, DCB_PFC_UP_ATTR_0 + priority);
    if (read_front<std::uint8_t>(setting).value_or(0) != 0) state.priorities.push_back(priority);
  }
  return state;
}

PfcReport pfc_failure(int error) {
  // A kernel without DCB says the same as a driver without it.
  if (error == EOPNOTSUPP) return {.why_none = kNoPfcReported};
  return {.why_none = "cannot ask the driver: " + base::error_text(error)};
}

PfcReport ask_for_pfc(const std::string& interface, std::uint8_t command) {
  struct {
    nlmsghdr header;
    dcbmsg message;
    nlattr attribute;
    std::array<char, IF_NAMESIZE> name;
  } request{{sizeof request, RTM_GETDCB, NLM_F_REQUEST, 0, 0},
            {AF_UNSPEC, command, 0},
            {sizeof(nlattr) + IF_NAMESIZE, DCB_ATTR_IFNAME},
            {}};
  // An address's label, such as "eth0:1", stands for its interface.
  const std::string name = interface.substr(0, interface.find(':'));
  if (name.size() >= request.name.size()) return pfc_failure(ENODEV);
  std::ranges::copy(name, request.name.begin());

  const base::FileDescriptor socket(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  if (!socket || ::send(socket.get(), &request, sizeof request, 0) < 0) return pfc_failure(errno);
  std::vector<std::byte> reply(1U << 16);
  // The kernel has answered by the time that `send` returns.
  const ssize_t size = ::recv(socket.get(), reply.data(), reply.size(), MSG_DONTWAIT);
  if (size < 0) return pfc_failure(errno);
  return parse_pfc_reply(std::span(reply).first(static_cast<std::size_t>(size)));
}

}  // namespace

std::string PfcReport::to_string() const {
  if (!state) return why_none;
  const std::vector<std::size_t>& on = state->priorities;
  std::string text = on.empty()       ? "off"
                     : on.size() == 1 ? "on for priority "
                                      : "on for priorities ";
  // With fmt::join, GCC 12 warns falsely of an overflow.
  for (const std::size_t priority : on)
    text += fmt::format("{}{}", priority == on.front() ? "" : ",", priority);
  text += state->standard == "ieee" ? " (IEEE)" : " (CEE)";
  if (!state->pauses) return text;
  const auto sum = [](const auto& counts) { return std::reduce(counts.begin(), counts.end()); };
  return fmt::format("{}, {} pause(s) sent and {} received", text, sum(state->pauses->sent),
                     sum(state->pauses->received));
}

PfcReport parse_pfc_reply(std::span<const std::byte> reply) {
  const std::optional<nlmsghdr> header = read_front<nlmsghdr>(reply);
  static_assert(sizeof(dcbmsg) == sizeof(nlmsgerr::error));
  if (!header || header->nlmsg_len > reply.size() ||
      header->nlmsg_len < sizeof(nlmsghdr) + sizeof(dcbmsg)) {
    return pfc_failure(EBADMSG);
  }
  const auto body = reply.first(header->nlmsg_len).subspan(sizeof(nlmsghdr));
  if (header->nlmsg_type == NLMSG_ERROR) return pfc_failure(-read_front<int>(body).value_or(0));
  if (header->nlmsg_type != RTM_GETDCB) return pfc_failure(EBADMSG);
  const Attributes attributes = body.subspan(sizeof(dcbmsg));
  std::optional<Pfc> state = ieee_state(attributes);
  if (!state) state = cee_state(attributes);
  return {state, state ? "" : kNoPfcReported};
}

PfcReport query_pfc(const std::string& interface) {
  const auto is_on = [](const PfcReport& report) {
    return report.state && !report.state->priorities.empty();
  };
  PfcReport ieee = ask_for_pfc(interface, DCB_CMD_IEEE_GET);
  if (is_on(ieee)) return ieee;
  // A driver that has both forms and runs CEE may answer the first with zeros.
  PfcReport cee = ask_for_pfc(interface, DCB_CMD_CEE_GET);
  return is_on(cee) || (cee.state && !ieee.state) ? cee : ieee;
}

}  // namespace wv::link
