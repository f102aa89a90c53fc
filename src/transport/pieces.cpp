#include "transport/pieces.hpp"

#include <algorithm>
#include <cstring>

namespace wv::transport {

using detail::at_address;

bool Pieces::resolve_list(Claim claim, const Buffers& buffers, std::uint64_t offset,
                          std::uint64_t size) {
  for (const Segment& segment : buffers.segments) {
    if (size == 0) break;
    if (offset >= segment.size) {
      offset -= segment.size;
      continue;
    }
    const auto length = static_cast<std::uint32_t>(std::min(size, segment.size - offset));
    if (!add_part(claim, buffers, segment, offset, length)) return false;
    offset = 0;
    size -= length;
  }
  return size == 0;
}

bool Pieces::touches_host(std::uint64_t begin, std::uint64_t end) const {
  return std::ranges::any_of(pieces(), [=](const Piece& piece) {
    return !piece.on_gpu && piece.address < end && begin < piece.address + piece.size;
  });
}

std::optional<memory::JobId> Pieces::scatter(memory::JobQueue& jobs,
                                             std::span<const std::byte> payload,
                                             memory::Priority priority) const {
  if (on_gpu() && !jobs.has_room(gpu_pieces_, priority)) return std::nullopt;
  memory::JobId job = 0;
  for (const Piece& piece : pieces()) {
    if (piece.on_gpu) {
      job = jobs.place(piece.address, payload.first(piece.size));
    } else {
      std::memcpy(at_address(piece.address), payload.data(), piece.size);
    }
    payload = payload.subspan(piece.size);
  }
  return job;
}

std::optional<Fetched> Pieces::fetch(memory::JobQueue& jobs) const {
  if (!jobs.has_room(gpu_pieces_, memory::Priority::response)) return std::nullopt;
  std::optional<memory::Staging> staging = jobs.take_staging();
  if (!staging) return std::nullopt;
  const std::size_t start = count_ == 0 ? 0 : pieces_[0].address % 16;
  std::size_t end = start;
  for (const Piece& piece : pieces()) {
    if (piece.on_gpu) {
      jobs.fetch(*staging, end, piece.address, piece.size);
    } else {
      std::memcpy(staging->bytes + end, at_address(piece.address), piece.size);
    }
    end += piece.size;
  }
  return Fetched{*staging, {staging->bytes + start, end - start}};
}

void Pieces::send(Turn& turn, wire::Headers& headers, wire::PacketSink::Payload kind) const {
  if (count_ == 0) return turn.send(headers);
  if (count_ == 1)
    return turn.send(headers, {at_address(pieces_[0].address), pieces_[0].size}, kind);
  std::array<std::byte, wire::kMaxMtu> gathered;
  std::size_t size = 0;
  for (const Piece& piece : pieces()) {
    std::memcpy(gathered.data() + size, at_address(piece.address), piece.size);
    size += piece.size;
  }
  turn.send(headers, {gathered.data(), size}, wire::PacketSink::Payload::fleeting);
}

bool Prefetch::begin(const Pieces& pieces) {
  if (fetched_.room() == 0) return false;
  const std::optional<Fetched> fetched = pieces.fetch(jobs_);
  if (fetched) fetched_.push(*fetched);
  return fetched.has_value();
}

std::span<const std::byte> Prefetch::take() {
  const Fetched fetched = fetched_.front();
  fetched_.pop();
  jobs_.give_back(fetched.staging);
  return fetched.payload;
}

}  // namespace wv::transport
