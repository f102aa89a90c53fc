// A communicator's identity, which all its members work out alike and without a message.
#pragma once

#include <mpi.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "mpi/transfer.hpp"

namespace wv::mpi {

class Context : public std::enable_shared_from_this<Context> {
 public:
  Context(std::uint64_t id, std::shared_ptr<const std::vector<int>> world_ranks)
      : id_(id), world_ranks_(std::move(world_ranks)) {}

  /// Throws for a communicator that has none.
  static Context& of(MPI_Comm communicator);
  static Context* find(MPI_Comm communicator);

  /// For a communicator or window made from this one, with these members or else the same.
  std::shared_ptr<Context> derive(
      const std::shared_ptr<const std::vector<int>>& world_ranks = nullptr);

  int size() const { return static_cast<int>(world_ranks_->size()); }

  /// Throws for a rank that is no member.
  int world_rank(int rank) const;

  /// For the next message to, or from, that rank of the world.
  Key next_key(int peer, int tag, bool sends);

  /// For its error handler. Null before its first use, and once it has been freed.
  std::atomic<MPI_Comm> communicator{MPI_COMM_NULL};

 private:
  const std::uint64_t id_;
  const std::shared_ptr<const std::vector<int>> world_ranks_;
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::uint64_t> children_;  ///< Counts, by their members.
  std::unordered_map<std::uint64_t, std::array<std::uint64_t, 2>> messages_;  ///< By peer and tag.
};

/// After `PMPI_Init`.
void begin_contexts();

/// The rank in `within` of each member of `group`, or `MPI_UNDEFINED`.
std::vector<int> ranks_of(MPI_Group group, MPI_Group within);

}  // namespace wv::mpi
