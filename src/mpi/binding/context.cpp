#include "mpi/binding/context.hpp"

#include <numeric>
#include <utility>

#include "mpi/binding/errors.hpp"

namespace wv::mpi {
namespace {

using Holder = std::shared_ptr<Context>;
using Ranks = std::shared_ptr<const std::vector<int>>;

int context_key = MPI_KEYVAL_INVALID;
/// Open MPI also copies attributes in MPI_Comm_create_group, which not all members call.
thread_local bool creating_from_group = false;

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0xbf58476d1ce4e5b9 + 0x9e3779b97f4a7c15;
  hash = (hash ^ hash >> 31) * 0x94d049bb133111eb;
  return hash ^ hash >> 29;
}

/// MPI calls it for every kind of duplicate, in the same order on all members.
int duplicate_context(MPI_Comm /*parent*/, int /*keyval*/, void* /*state*/, void* from, void* to,
                      int* keep) {
  *keep = creating_from_group ? 0 : 1;
  if (*keep != 0) *static_cast<void**>(to) = new Holder((*static_cast<Holder*>(from))->derive());
  return MPI_SUCCESS;
}

int forget_context(MPI_Comm /*communicator*/, int /*keyval*/, void* value, void* /*state*/) {
  const std::unique_ptr<Holder> holder(static_cast<Holder*>(value));
  (*holder)->communicator.store(MPI_COMM_NULL);
  return MPI_SUCCESS;
}

bool is_inter(MPI_Comm communicator) {
  int inter = 0;
  PMPI_Comm_test_inter(communicator, &inter);
  return inter != 0;
}

Ranks world_ranks_of(MPI_Comm communicator) {
  MPI_Group members = MPI_GROUP_NULL;
  MPI_Group world = MPI_GROUP_NULL;
  PMPI_Comm_group(communicator, &members);
  PMPI_Comm_group(MPI_COMM_WORLD, &world);
  Ranks ranks = std::make_shared<std::vector<int>>(ranks_of(members, world));
  PMPI_Group_free(&members);
  PMPI_Group_free(&world);
  return ranks;
}

void attach(MPI_Comm communicator, Holder context) {
  PMPI_Comm_set_attr(communicator, context_key, new Holder(std::move(context)));
}

/// The parent of the communicators whose own has no context, such as merged ones.
Context& orphanage() {
  static auto* const instance = new Context(0, nullptr);
  return *instance;
}

int give_context(int code, MPI_Comm parent, const MPI_Comm* child) {
  if (code != MPI_SUCCESS || context_key == MPI_KEYVAL_INVALID || *child == MPI_COMM_NULL ||
      is_inter(*child)) {
    return code;
  }
  Context* known = Context::find(parent);
  attach(*child, (known != nullptr ? *known : orphanage()).derive(world_ranks_of(*child)));
  return code;
}

}  // namespace

std::vector<int> ranks_of(MPI_Group group, MPI_Group within) {
  int size = 0;
  PMPI_Group_size(group, &size);
  std::vector<int> own(static_cast<std::size_t>(size));
  std::iota(own.begin(), own.end(), 0);
  std::vector<int> ranks(own.size());
  if (size != 0) PMPI_Group_translate_ranks(group, size, own.data(), within, ranks.data());
  return ranks;
}

void begin_contexts() {
  PMPI_Comm_create_keyval(duplicate_context, forget_context, &context_key, nullptr);
  attach(MPI_COMM_WORLD, std::make_shared<Context>(1, world_ranks_of(MPI_COMM_WORLD)));
  attach(MPI_COMM_SELF, std::make_shared<Context>(2, world_ranks_of(MPI_COMM_SELF)));
}

Context* Context::find(MPI_Comm communicator) {
  Holder* holder = nullptr;
  int found = 0;
  if (context_key != MPI_KEYVAL_INVALID)
    PMPI_Comm_get_attr(communicator, context_key, &holder, &found);
  return found != 0 ? holder->get() : nullptr;
}

Context& Context::of(MPI_Comm communicator) {
  if (communicator == MPI_COMM_NULL) refuse(MPI_ERR_COMM, "the communicator is MPI_COMM_NULL");
  if (Context* context = find(communicator)) {
    context->communicator.store(communicator, std::memory_order_relaxed);
    return *context;
  }
  if (is_inter(communicator)) {
    refuse(MPI_ERR_COMM, "intercommunicators are not supported; use MPI_Intercomm_merge");
  }
  refuse(MPI_ERR_COMM,
         "this communicator was made by a call that warpverbs does not see, such as Fortran's; "
         "make another from it with MPI_Comm_split");
}

std::shared_ptr<Context> Context::derive(const Ranks& world_ranks) {
  std::uint64_t members = 0;
  if (world_ranks) {
    for (const int rank : *world_ranks) members = mix(members, static_cast<std::uint64_t>(rank));
  }
  const std::scoped_lock lock(mutex_);
  return std::make_shared<Context>(mix(mix(mix(0, id_), members), children_[members]++),
                                   world_ranks ? world_ranks : world_ranks_);
}

int Context::world_rank(int rank) const {
  if (rank < 0 || rank >= size())
    refuse(MPI_ERR_RANK, "there is no rank {} among {}", rank, size());
  const int found = (*world_ranks_)[static_cast<std::size_t>(rank)];
  if (found == MPI_UNDEFINED) {
    refuse(MPI_ERR_RANK, "rank {} is outside MPI_COMM_WORLD, which is not supported", rank);
  }
  return found;
}

Key Context::next_key(int peer, int tag, bool sends) {
  const std::scoped_lock lock(mutex_);
  auto& counts = messages_[static_cast<std::uint64_t>(peer) << 32 | static_cast<unsigned>(tag)];
  return {id_, counts[sends ? 1 : 0]++, tag};
}

}  // namespace wv::mpi

// NOLINTBEGIN(readability-*): MPI's names.
extern "C" {
using wv::mpi::give_context;

int MPI_Comm_split(MPI_Comm parent, int color, int key, MPI_Comm* child) {
  return give_context(PMPI_Comm_split(parent, color, key, child), parent, child);
}

int MPI_Comm_split_type(MPI_Comm parent, int type, int key, MPI_Info info, MPI_Comm* child) {
  return give_context(PMPI_Comm_split_type(parent, type, key, info, child), parent, child);
}

int MPI_Comm_create(MPI_Comm parent, MPI_Group group, MPI_Comm* child) {
  return give_context(PMPI_Comm_create(parent, group, child), parent, child);
}

int MPI_Comm_create_group(MPI_Comm parent, MPI_Group group, int tag, MPI_Comm* child) {
  wv::mpi::creating_from_group = true;
  const int code = PMPI_Comm_create_group(parent, group, tag, child);
  wv::mpi::creating_from_group = false;
  return give_context(code, parent, child);
}

int MPI_Intercomm_merge(MPI_Comm parent, int high, MPI_Comm* child) {
  return give_context(PMPI_Intercomm_merge(parent, high, child), parent, child);
}

int MPI_Cart_create(MPI_Comm parent, int count, const int sizes[], const int periodic[],
                    int reorder, MPI_Comm* child) {
  return give_context(PMPI_Cart_create(parent, count, sizes, periodic, reorder, child), parent,
                      child);
}

int MPI_Cart_sub(MPI_Comm parent, const int kept[], MPI_Comm* child) {
  return give_context(PMPI_Cart_sub(parent, kept, child), parent, child);
}

int MPI_Graph_create(MPI_Comm parent, int nodes, const int index[], const int edges[], int reorder,
                     MPI_Comm* child) {
  return give_context(PMPI_Graph_create(parent, nodes, index, edges, reorder, child), parent,
                      child);
}

int MPI_Dist_graph_create(MPI_Comm parent, int count, const int sources[], const int degrees[],
                          const int targets[], const int weights[], MPI_Info info, int reorder,
                          MPI_Comm* child) {
  return give_context(PMPI_Dist_graph_create(parent, count, sources, degrees, targets, weights,
                                             info, reorder, child),
                      parent, child);
}

int MPI_Dist_graph_create_adjacent(MPI_Comm parent, int in, const int sources[],
                                   const int source_weights[], int out, const int targets[],
                                   const int target_weights[], MPI_Info info, int reorder,
                                   MPI_Comm* child) {
  return give_context(
      PMPI_Dist_graph_create_adjacent(parent, in, sources, source_weights, out, targets,
                                      target_weights, info, reorder, child),
      parent, child);
}
}
// NOLINTEND(readability-*)
