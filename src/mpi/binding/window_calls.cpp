// The MPIX_Win calls, and the standard ones that a stream epoch changes.
#include <memory>
#include <string>

#include "mpi/binding/datatype.hpp"
#include "mpi/binding/errors.hpp"
#include "mpi/binding/library.hpp"
#include "mpi/binding/window.hpp"
#include "warpverbs/mpix.h"

namespace wv::mpi {
namespace {

struct Attribute {
  std::unique_ptr<StreamWindow> window;
  std::string why_none;
};

int forget_window(MPI_Win /*handle*/, int /*keyval*/, void* value, void* /*state*/) {
  delete static_cast<Attribute*>(value);
  return MPI_SUCCESS;
}

int window_key() {
  static const int made = [] {
    int key = MPI_KEYVAL_INVALID;
    PMPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, forget_window, &key, nullptr);
    return key;
  }();
  return made;
}

Attribute* attribute_of(MPI_Win handle) {
  Attribute* attribute = nullptr;
  int found = 0;
  if (handle != MPI_WIN_NULL) PMPI_Win_get_attr(handle, window_key(), &attribute, &found);
  return found != 0 ? attribute : nullptr;
}

StreamWindow* find(MPI_Win handle) {
  const Attribute* attribute = attribute_of(handle);
  return attribute != nullptr ? attribute->window.get() : nullptr;
}

bool is_accessing(MPI_Win handle) {
  const StreamWindow* window = find(handle);
  return window != nullptr && window->is_accessing();
}

bool is_exposed(MPI_Win handle) {
  const StreamWindow* window = find(handle);
  return window != nullptr && window->is_exposed();
}

template <class Body>
int on_window(const char* call, MPI_Win handle, const Body& body) {
  return guarded(call, {.window = handle}, [&] {
    engine();
    const Attribute* attribute = attribute_of(handle);
    if (attribute == nullptr) {
      refuse(MPI_ERR_WIN,
             "this window is not supported; make it with MPI_Win_create or MPI_Win_allocate");
    }
    if (!attribute->window) refuse(MPI_ERR_WIN, "{}", attribute->why_none);
    body(*attribute->window);
  });
}

int misplaced(const char* call, MPI_Win handle, const char* remedy) {
  return raise({.window = handle}, call,
               Refusal(MPI_ERR_RMA_SYNC, fmt::format("a stream epoch is open; {}", remedy)));
}

int unsupported(const char* call, MPI_Win handle) {
  return raise({.window = handle}, call,
               Refusal(MPI_ERR_UNSUPPORTED_OPERATION,
                       "this call is not supported in a stream epoch; only MPI_Put is"));
}

void adopt(MPI_Win handle, MPI_Comm communicator, void* base, MPI_Aint size, int unit) {
  auto attribute = std::make_unique<Attribute>();
  try {
    Context& parent = Context::of(communicator);
    // A rank of another job may not be linked with this library, and would not join in.
    for (int rank = 0; rank < parent.size(); ++rank) parent.world_rank(rank);
    const StreamWindow::Part own{static_cast<std::uint64_t>(size), unit};
    std::vector<StreamWindow::Part> parts(static_cast<std::size_t>(parent.size()));
    PMPI_Allgather(&own, sizeof own, MPI_BYTE, parts.data(), sizeof own, MPI_BYTE, communicator);
    attribute->window =
        std::make_unique<StreamWindow>(handle, parent.derive(), base, own.size, std::move(parts));
  } catch (const Error& error) {
    attribute->why_none = error.what();
  }
  PMPI_Win_set_attr(handle, window_key(), attribute.release());
}

constexpr const char* kEndAccess = "end it with MPIX_Win_complete_stream";
constexpr const char* kEndExposure = "end it with MPIX_Win_wait_stream";

}  // namespace
}  // namespace wv::mpi

using namespace wv::mpi;

int MPIX_Win_post_stream(MPI_Group group, MPI_Win win, void* stream) {
  return on_window(__func__, win, [&](StreamWindow& window) { window.post(group, stream); });
}

int MPIX_Win_complete_stream(MPI_Win win, void* stream) {
  return on_window(__func__, win, [&](StreamWindow& window) { window.complete(stream); });
}

int MPIX_Win_wait_stream(MPI_Win win, void* stream) {
  return on_window(__func__, win, [&](StreamWindow& window) { window.wait(stream); });
}

// NOLINTBEGIN(readability-*): MPI's names.
extern "C" {

int MPI_Win_create(void* base, MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm,
                   MPI_Win* win) {
  const int code = PMPI_Win_create(base, size, unit, info, comm, win);
  if (code == MPI_SUCCESS) adopt(*win, comm, base, size, unit);
  return code;
}

int MPI_Win_allocate(MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, void* base,
                     MPI_Win* win) {
  const int code = PMPI_Win_allocate(size, unit, info, comm, base, win);
  if (code == MPI_SUCCESS) adopt(*win, comm, *static_cast<void**>(base), size, unit);
  return code;
}

/// After a failure the window is not freed, since the call is collective and a rank may be dead.
int MPI_Win_free(MPI_Win* win) {
  if (win == nullptr || find(*win) == nullptr) return PMPI_Win_free(win);
  const int code = on_window(__func__, *win, [&](StreamWindow& window) {
    window.require_finished();
    const FailurePointer failure = window.close();
    *attribute_of(*win) = {nullptr, "MPI_Win_free has failed on this window"};
    require_none(failure);
  });
  return code != MPI_SUCCESS ? code : PMPI_Win_free(win);
}

int MPI_Win_start(MPI_Group group, int mode, MPI_Win win) {
  if (is_accessing(win)) return misplaced(__func__, win, kEndAccess);
  if ((mode & MPIX_MODE_STREAM) == 0) return PMPI_Win_start(group, mode, win);
  return on_window(__func__, win, [&](StreamWindow& window) { window.start(group); });
}

int MPI_Put(const void* origin, int count, MPI_Datatype type, int rank, MPI_Aint displacement,
            int target_count, MPI_Datatype target_type, MPI_Win win) {
  if (!is_accessing(win)) {
    return PMPI_Put(origin, count, type, rank, displacement, target_count, target_type, win);
  }
  return on_window(__func__, win, [&](StreamWindow& window) {
    window.put(memory_of(origin, count, type), rank, displacement,
               memory_of(nullptr, target_count, target_type));
  });
}

int MPI_Win_complete(MPI_Win win) {
  return is_accessing(win) ? misplaced(__func__, win, kEndAccess) : PMPI_Win_complete(win);
}

int MPI_Win_post(MPI_Group group, int mode, MPI_Win win) {
  return is_exposed(win) ? misplaced(__func__, win, kEndExposure) : PMPI_Win_post(group, mode, win);
}

int MPI_Win_wait(MPI_Win win) {
  return is_exposed(win) ? misplaced(__func__, win, kEndExposure) : PMPI_Win_wait(win);
}

int MPI_Win_test(MPI_Win win, int* done) {
  return is_exposed(win) ? misplaced(__func__, win, kEndExposure) : PMPI_Win_test(win, done);
}

int MPI_Win_fence(int mode, MPI_Win win) {
  if (is_accessing(win)) return misplaced(__func__, win, kEndAccess);
  return is_exposed(win) ? misplaced(__func__, win, kEndExposure) : PMPI_Win_fence(mode, win);
}

int MPI_Win_lock(int type, int rank, int mode, MPI_Win win) {
  if (is_accessing(win)) return misplaced(__func__, win, kEndAccess);
  return PMPI_Win_lock(type, rank, mode, win);
}

int MPI_Win_lock_all(int mode, MPI_Win win) {
  return is_accessing(win) ? misplaced(__func__, win, kEndAccess) : PMPI_Win_lock_all(mode, win);
}

int MPI_Rput(const void* from, int count, MPI_Datatype type, int rank, MPI_Aint at,
             int target_count, MPI_Datatype target_type, MPI_Win win, MPI_Request* request) {
  if (is_accessing(win)) return unsupported(__func__, win);
  return PMPI_Rput(from, count, type, rank, at, target_count, target_type, win, request);
}

int MPI_Rget(void* to, int count, MPI_Datatype type, int rank, MPI_Aint at, int target_count,
             MPI_Datatype target_type, MPI_Win win, MPI_Request* request) {
  if (is_accessing(win)) return unsupported(__func__, win);
  return PMPI_Rget(to, count, type, rank, at, target_count, target_type, win, request);
}

int MPI_Raccumulate(const void* from, int count, MPI_Datatype type, int rank, MPI_Aint at,
                    int target_count, MPI_Datatype target_type, MPI_Op op, MPI_Win win,
                    MPI_Request* request) {
  if (is_accessing(win)) return unsupported(__func__, win);
  return PMPI_Raccumulate(from, count, type, rank, at, target_count, target_type, op, win, request);
}

int MPI_Rget_accumulate(const void* from, int count, MPI_Datatype type, void* to, int to_count,
                        MPI_Datatype to_type, int rank, MPI_Aint at, int target_count,
                        MPI_Datatype target_type, MPI_Op op, MPI_Win win, MPI_Request* request) {
  if (is_accessing(win)) return unsupported(__func__, win);
  return PMPI_Rget_accumulate(from, count, type, to, to_count, to_type, rank, at, target_count,
                              target_type, op, win, request);
}

int MPI_Get(void* to, int count, MPI_Datatype type, int rank, MPI_Aint at, int target_count,
            MPI_Datatype target_type, MPI_Win win) {
  if (is_accessing(win)) return unsupported(__func__, win);
  return PMPI_Get(to, count, type, rank, at, target_count, target_type, win);
}

int MPI_Accumulate(const void* from, int count, MPI_Datatype type, int rank, MPI_Aint at,
                   int target_count, MPI_Datatype target_type, MPI_Op op, MPI_Win win) {
  if (is_accessing(win)) return unsupported(__func__, win);
  return PMPI_Accumulate(from, count, type, rank, at, target_count, target_type, op, win);
}

int MPI_Get_accumulate(const void* from, int count, MPI_Datatype type, void* to, int to_count,
                       MPI_Datatype to_type, int rank, MPI_Aint at, int target_count,
                       MPI_Datatype target_type, MPI_Op op, MPI_Win win) {
  if (is_accessing(win)) return unsupported(__func__, win);
  return PMPI_Get_accumulate(from, count, type, to, to_count, to_type, rank, at, target_count,
                             target_type, op, win);
}

int MPI_Fetch_and_op(const void* from, void* to, MPI_Datatype type, int rank, MPI_Aint at,
                     MPI_Op op, MPI_Win win) {
  if (is_accessing(win)) return unsupported(__func__, win);
  return PMPI_Fetch_and_op(from, to, type, rank, at, op, win);
}

int MPI_Compare_and_swap(const void* from, const void* expected, void* to, MPI_Datatype type,
                         int rank, MPI_Aint at, MPI_Win win) {
  if (is_accessing(win)) return unsupported(__func__, win);
  return PMPI_Compare_and_swap(from, expected, to, type, rank, at, win);
}
}
// NOLINTEND(readability-*)
