#include "verbs/tunnel.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace wv::verbs {
namespace {

/// A message is a `Control` and packets, each after its length. Their ICRCs are left unset.
using Length = std::uint32_t;
static_assert(sizeof(Control) == 32 && std::has_unique_object_representations_v<Control>);

constexpr std::size_t kPacketsPerBuffer = 4;
constexpr std::size_t kPacketRoom = kPacketsPerBuffer * (sizeof(Length) + wire::kMaxPacketSize);
constexpr std::size_t kBufferSize = (sizeof(Control) + kPacketRoom + 63) / 64 * 64;
/// The transport's requester and responder each stop after 48 packets, if told that a batch is
/// full.
constexpr std::size_t kBuffersPerTurn = std::size_t{2} * 48 / kPacketsPerBuffer;

}  // namespace

Tunnel::Tunnel(const Site& site, const Regions& regions)
    : regions_(regions),
      buffers_(site.device, site.domain, (kReceives + kSends) * kBufferSize,
               IBV_ACCESS_LOCAL_WRITE),
      channel_(site, kSends, kReceives, 1) {
  while (offered_ != kReceives) offer_buffer();
}

void Tunnel::offer_buffer() {
  const ibv_sge buffer = buffers_.segment(offered_ % kReceives * kBufferSize, kBufferSize);
  broken_ |= !channel_.post_receive(Work::tunnel_receive, offered_++, {&buffer, 1});
}

std::byte* Tunnel::buffer_to_fill() const {
  return &buffers_.bytes()[(kReceives + sent_ % kSends) * kBufferSize];
}

bool Tunnel::has_room_for_turn() const { return sent_ - completed_ + kBuffersPerTurn <= kSends; }

bool Tunnel::send(const wire::Headers& headers, std::span<const std::byte> payload,
                  Payload /*kind*/) {
  const auto length = static_cast<Length>(wire::packet_size(headers.opcode, payload.size()));
  if (used_ + sizeof length + length > kPacketRoom) post();
  if (sent_ - completed_ == kSends) return true;  // Lost, and so sent again.
  std::byte* to = buffer_to_fill() + sizeof(Control) + used_;
  std::memcpy(to, &length, sizeof length);
  to += sizeof length;
  std::ranges::copy(payload, to + wire::encode_headers(headers, payload.size(), {to, length}));
  used_ += sizeof length + length;
  return true;
}

void Tunnel::post() {
  told_ = own_;
  std::memcpy(buffer_to_fill(), &told_, sizeof told_);
  ibv_sge bytes =
      buffers_.segment(buffer_to_fill() - buffers_.bytes().data(), sizeof told_ + used_);
  ibv_send_wr request{};
  request.wr_id = work_id(channel_.site().connection, Work::tunnel_send, sent_);
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SIGNALED;
  if (bytes.length <= channel_.max_inline()) request.send_flags |= IBV_SEND_INLINE;
  request.sg_list = &bytes;
  request.num_sge = 1;
  broken_ |= !channel_.post(request);
  ++sent_;
  used_ = 0;
}

bool Tunnel::flush(Time now, bool anyway) {
  const bool sends = (anyway || has_news()) && sent_ - completed_ != kSends;
  if (sends) post();
  if (!was_busy_) busy_since_ = now;
  was_busy_ = busy();
  return sends;
}

std::span<const std::byte> Tunnel::open(std::size_t size) {
  if (size < sizeof peer_ || size > kBufferSize) return {};
  const std::span message = buffers_.bytes().subspan(offered_ % kReceives * kBufferSize, size);
  std::memcpy(&peer_, message.data(), sizeof peer_);
  return message.subspan(sizeof peer_);
}

bool Tunnel::next_packet(std::span<const std::byte>& rest, wire::Packet& packet) const {
  Length length = 0;
  if (rest.size() < sizeof length) return false;
  std::memcpy(&length, rest.data(), sizeof length);
  rest = rest.subspan(sizeof length);
  if (length > rest.size() || !wire::parse_into(rest.first(length), packet)) return false;
  rest = rest.subspan(length);
  wire::Headers& headers = packet.headers;
  if (headers.key != 0) headers.key = regions_.key_for(headers.address, headers.key);
  headers.address = untagged(headers.address);
  return true;
}

}  // namespace wv::verbs
