#include "warpverbs/address.hpp"

#include <bit>
#include <charconv>

#include "base/fail.hpp"
#include "base/ip_address.hpp"
#include "base/text.hpp"

namespace wv {
namespace {

constexpr std::string_view kVersion = "wv1";
constexpr std::size_t kFieldCount = 9;
/// The same fields, and then those of the verbs path.
constexpr std::string_view kVerbsVersion = "wv1v";
constexpr std::size_t kVerbsFieldCount = 14;
constexpr std::uint32_t kMax24Bits = 0xffffff;

void check_range(std::string_view field, std::uint32_t value, std::uint32_t least,
                 std::uint32_t most) {
  if (value >= least && value <= most) return;
  base::fail("queue address: {} is {}, but must be from {} to {}.", field, value, least, most);
}

// The text is not quoted, since it is a secret and messages reach logs.
[[noreturn]] void fail_to_parse() {
  base::fail(
      "this is not a queue address, or it was cut short or changed. Pass the whole text of the "
      "peer's address; it starts with \"{}/\".",
      kVersion);
}

template <class Number>
Number read_number(std::string_view text, int radix) {
  Number number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number, radix).ec != std::errc()) {
    fail_to_parse();
  }
  return number;
}

}  // namespace

Address::Address(RoceEndpoint endpoint, Extension extension)
    : roce_(std::move(endpoint)), extension_(extension) {
  const auto ip = base::IpAddress::parse(base::trim(roce_.ip));
  if (!ip || !ip->is_unicast()) {
    base::fail("queue address: ip is {}, but must be one host's numeric IPv4 or IPv6 address.",
               base::quote(roce_.ip));
  }
  roce_.ip = ip->to_string();
  check_range("queue_number", roce_.queue_number, 2, kMax24Bits);  // 0 and 1 are for management.
  check_range("first_psn", roce_.first_psn, 0, kMax24Bits);
  check_range("max_reads", roce_.max_reads, 1, 65535);
  check_range("lid", roce_.lid, 0, 0xbfff);  // The rest are for multicast.
  check_range("port", roce_.port, 1, 65535);
  if (!std::has_single_bit(roce_.mtu) || roce_.mtu < 256 || roce_.mtu > 4096) {
    base::fail(
        "queue address: mtu is {}, but must be 256, 512, 1024, 2048 or 4096 (bytes, not an ibv_mtu "
        "code).",
        roce_.mtu);
  }
}

Address Address::parse(std::string_view text) {
  text = base::trim(text);
  const auto fields = base::split(text, '/');
  const bool is_long = !fields.empty() && fields[0] == kVerbsVersion;
  if (fields.size() > 1 && fields[0].starts_with("wv") && fields[0] != kVersion && !is_long) {
    base::fail(
        "the queue address has format {}, but this warpverbs reads \"{}\". Run the same release at "
        "both ends.",
        base::quote(fields[0]), kVersion);
  }
  if (fields.size() != (is_long ? kVerbsFieldCount : kFieldCount)) fail_to_parse();
  Verbs verbs;
  if (is_long) {
    verbs = {.tunnel_queue = read_number<std::uint32_t>(fields[11], 16),
             .notes_key = read_number<std::uint32_t>(fields[12], 16),
             .notes_address = read_number<std::uint64_t>(fields[13], 16),
             .has_atomics = fields[10] == "1"};
  }
  Address address({.ip = std::string(fields[1]),
                   .queue_number = read_number<std::uint32_t>(fields[5], 16),
                   .first_psn = read_number<std::uint32_t>(fields[7], 16),
                   .mtu = read_number<std::uint32_t>(fields[3], 10),
                   .max_reads = read_number<std::uint32_t>(fields[4], 10),
                   .port = read_number<std::uint16_t>(fields[2], 10),
                   .lid = read_number<std::uint16_t>(is_long ? fields[9] : "0", 10)},
                  {.token = read_number<std::uint32_t>(fields[8], 16),
                   .receive_buffer = read_number<std::uint32_t>(fields[6], 10),
                   .verbs = verbs});
  // Each address has one spelling, whose last field has a fixed width, so a cut line never passes.
  if (address.to_string() != text) fail_to_parse();
  return address;
}

std::string Address::to_string() const {
  const std::string fields = fmt::format(
      "{}/{}/{}/{}/{:06x}/{}/{:06x}/{:08x}", roce_.ip, roce_.port, roce_.mtu, roce_.max_reads,
      roce_.queue_number, extension_.receive_buffer, roce_.first_psn, extension_.token);
  if (!is_verbs() && roce_.lid == 0) return fmt::format("{}/{}", kVersion, fields);
  const Verbs& verbs = extension_.verbs;
  return fmt::format("{}/{}/{}/{:d}/{:06x}/{:08x}/{:016x}", kVerbsVersion, fields, roce_.lid,
                     verbs.has_atomics, verbs.tunnel_queue, verbs.notes_key, verbs.notes_address);
}

}  // namespace wv
