#include "storage/backing.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace wv::storage {
namespace {

void conclude(Piece& piece, IoResult result) {
  if (result.bytes == piece.size) {
    result = {piece.size, IoStatus::ok, result.route};
  } else if (result.ok()) {
    result.status = piece.kind == IoKind::read ? IoStatus::end_of_file : IoStatus::no_space;
  }
  piece.result = result;
}

}  // namespace

std::byte* Desk::scratch(std::size_t size) {
  constexpr std::size_t kLeast = 2U << 20;
  if (!pages || pages.get_deleter().size < size) pages = map_pages(std::max(size, kLeast));
  return pages.get();
}

/// Pieces that start together. Those that are not aligned go through the desk's scratch memory.
class Backing::Turn {
 public:
  Turn(Backing& backing, Desk& desk) : backing_(backing), desk_(desk) {}

  /// `size` is the piece's, less what lies past the end of the file.
  void add(Piece& piece, std::uint32_t size) {
    const Shape& shape = backing_.shape_;
    const std::uint64_t first = round_down(piece.offset, shape.block);
    const auto wide =
        static_cast<std::uint32_t>(round_up(piece.offset + size, shape.block) - first);
    std::byte* memory = piece.memory;
    if (wide != size || reinterpret_cast<std::uintptr_t>(memory) % shape.memory_alignment != 0 ||
        would_overrun(piece)) {
      if (used_ + wide > desk_.pages.get_deleter().size) finish();
      memory = desk_.scratch(used_ + wide);
      if (memory == nullptr) return conclude(piece, {0, IoStatus::io_error, shape.route, ENOMEM});
      memory += std::exchange(used_, used_ + wide);
      if (piece.kind == IoKind::write) std::memcpy(memory, piece.memory, size);
    }
    writes_ = writes_ || piece.kind == IoKind::write;
    origins_.at(count_) = {&piece, size};
    aligned_.at(count_++) = {piece.kind, memory, wide, first};
  }

  void finish() {
    if (count_ == 0) return;
    {
      std::shared_lock<std::shared_mutex> shared;
      if (writes_ && backing_.shape_.block > 1) shared = backing_.share_for_writing();
      backing_.run_aligned(desk_, std::span(aligned_).first(count_));
    }
    for (std::size_t i = 0; i < count_; ++i) {
      const auto [piece, size] = origins_[i];
      const Piece& ran = aligned_[i];
      const std::uint64_t skipped = piece->offset - ran.offset;
      IoResult result = ran.result;
      result.bytes = std::min<std::uint64_t>(result.bytes - std::min(result.bytes, skipped), size);
      if (piece->kind == IoKind::read && ran.memory != piece->memory) {
        std::memcpy(piece->memory, ran.memory + skipped, result.bytes);
      }
      // O_DIRECT refuses a write that a size limit has cut to part of a block.
      if (piece->kind == IoKind::write && is_direct() && result.code == EINVAL) {
        result = backing_.write_alone(desk_, *piece);
      }
      conclude(*piece, result);
    }
    count_ = used_ = 0;
    writes_ = false;
  }

 private:
  bool is_direct() const { return backing_.shape_.memory_alignment > 1; }

  /// O_DIRECT may fill all of the memory, though the file ends sooner.
  bool would_overrun(const Piece& piece) {
    if (piece.kind != IoKind::read || !is_direct()) return false;
    if (!file_size_) file_size_ = backing_.size();
    return piece.offset + piece.size > *file_size_;
  }

  Backing& backing_;
  Desk& desk_;
  std::array<Piece, kPiecesPerTurn> aligned_;
  std::array<std::pair<Piece*, std::uint32_t>, kPiecesPerTurn> origins_;
  std::size_t count_ = 0;
  std::size_t used_ = 0;
  bool writes_ = false;
  std::optional<std::uint64_t> file_size_;
};

std::shared_lock<std::shared_mutex> Backing::share_for_writing() {
  const std::lock_guard in_turn(turnstile_);
  return std::shared_lock(writers_);
}

IoResult Backing::write_alone(Desk& desk, const Piece& piece) {
  const std::lock_guard in_turn(turnstile_);
  const std::lock_guard alone(writers_);
  return write_unaligned(desk, piece);
}

void Backing::run(Desk& desk, std::span<Piece> pieces) {
  Turn turn(*this, desk);
  for (Piece& piece : pieces) {
    const auto size = static_cast<std::uint32_t>(
        std::min<std::uint64_t>(piece.size, shape_.end - std::min(shape_.end, piece.offset)));
    const bool writes = piece.kind == IoKind::write;
    if (piece.kind == IoKind::flush) {
      piece.result = flush();
    } else if (writes && !shape_.writable) {
      piece.result = {0, IoStatus::read_only, shape_.route};
    } else if (size == 0) {
      conclude(piece, {0, IoStatus::ok, shape_.route});
    } else if (writes && (piece.offset | size) % shape_.block != 0) {
      turn.finish();
      conclude(piece, write_alone(desk, {piece.kind, piece.memory, size, piece.offset}));
    } else {
      turn.add(piece, size);
    }
  }
  turn.finish();
}

}  // namespace wv::storage
