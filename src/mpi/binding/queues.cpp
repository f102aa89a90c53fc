// MPIX_Create_queue, MPIX_Free_queue and the MPIX_Enqueue calls.
#include <memory>
#include <mutex>
#include <unordered_map>

#include "mpi/binding/context.hpp"
#include "mpi/binding/datatype.hpp"
#include "mpi/binding/errors.hpp"
#include "mpi/binding/library.hpp"
#include "mpi/binding/requests.hpp"
#include "warpverbs/mpix.h"

namespace wv::mpi {
namespace {

using Role = Transfer::Role;

struct Handle {
  std::shared_ptr<TriggerQueue> queue;
  CudaStream stream = nullptr;
  /// Of its latest operation. A call that names no communicator uses this one's error handler.
  std::shared_ptr<Context> context;

  Culprit culprit() const { return {context ? context->communicator.load() : MPI_COMM_NULL}; }
};

/// Handles are numbers that are never used twice, so that a stale one is found out.
class Handles {
 public:
  MPIX_Queue add(Handle handle) {
    const std::scoped_lock lock(mutex_);
    auto* const name = reinterpret_cast<MPIX_Queue>(++last_);  // NOLINT(performance-no-int-to-ptr)
    all_.emplace(name, std::move(handle));
    return name;
  }

  Handle find(MPIX_Queue name, Context* context = nullptr) {
    engine();
    const std::scoped_lock lock(mutex_);
    const auto found = all_.find(name);
    if (found == all_.end()) refuse(MPI_ERR_ARG, "the queue is null, or has been freed");
    Handle& handle = found->second;
    if (context != nullptr && context != handle.context.get()) {
      handle.context = context->shared_from_this();
    }
    return handle;
  }

  void remove(MPIX_Queue name) {
    const std::scoped_lock lock(mutex_);
    all_.erase(name);
  }

 private:
  std::mutex mutex_;
  std::unordered_map<MPIX_Queue, Handle> all_;
  std::uintptr_t last_ = 0;
};

Handles& handles() {
  static auto* const instance = new Handles;
  return *instance;
}

void check_envelope(Role role, int rank, int tag) {
  if (role == Role::receive && rank == MPI_ANY_SOURCE) {
    refuse(MPI_ERR_RANK, "the wildcard MPI_ANY_SOURCE is not supported; name the source");
  }
  if (role == Role::receive && tag == MPI_ANY_TAG) {
    refuse(MPI_ERR_TAG, "the wildcard MPI_ANY_TAG is not supported; name the tag");
  }
  if (tag < 0) refuse(MPI_ERR_TAG, "the tag is {}; use 0 or more", tag);
}

int enqueue(const char* call, Role role, const void* buffer, int count, MPI_Datatype datatype,
            int rank, int tag, MPI_Comm communicator, MPIX_Queue name, MPI_Request* request) {
  return guarded(call, {communicator}, [&] {
    if (request != nullptr) *request = MPI_REQUEST_NULL;
    engine();
    Context& context = Context::of(communicator);
    Handle handle = handles().find(name, &context);
    check_envelope(role, rank, tag);
    auto transfer = std::make_shared<Transfer>();
    transfer->role = role;
    const gpu::Strided memory = memory_of(buffer, count, datatype);
    if (rank != MPI_PROC_NULL) {
      transfer->peer = context.world_rank(rank);
      transfer->memory = memory;
      transfer->on_gpu = blaming(MPI_ERR_BUFFER, [&] { return handle.queue->is_on_gpu(memory); });
      transfer->key = context.next_key(transfer->peer, tag, role == Role::send);
    }
    transfer->has_request.store(request != nullptr, std::memory_order_relaxed);
    const std::uint64_t starts_before = handle.queue->add(transfer);
    if (request == nullptr) return;
    *request =
        make_request({std::move(transfer), std::move(handle.queue), std::move(handle.context),
                      starts_before, rank, rank == MPI_PROC_NULL ? MPI_ANY_TAG : tag});
  });
}

template <class Body>
int on_queue(const char* call, MPIX_Queue name, const Body& body) {
  Culprit culprit;
  return guarded(call, culprit, [&] {
    const Handle handle = handles().find(name);
    culprit = handle.culprit();
    body(*handle.queue, handle.stream);
  });
}

}  // namespace
}  // namespace wv::mpi

using namespace wv::mpi;

int MPIX_Create_queue(void* stream, MPIX_Queue* queue) {
  return guarded("MPIX_Create_queue", {}, [&] {
    if (queue == nullptr) refuse(MPI_ERR_ARG, "the place for the queue is null");
    *queue = MPIX_QUEUE_NULL;
    *queue = handles().add({std::make_shared<TriggerQueue>(engine(), gpu_of(stream)),
                            static_cast<wv::CudaStream>(stream), nullptr});
  });
}

int MPIX_Free_queue(MPIX_Queue queue) {
  return on_queue(__func__, queue, [&](TriggerQueue& freed, wv::CudaStream /*stream*/) {
    if (const std::size_t pending = freed.pending(); pending != 0) {
      refuse(MPI_ERR_PENDING,
             "the queue has work pending ({} operations); start and wait for them, and "
             "synchronise the stream",
             pending);
    }
    handles().remove(queue);
    freed.close();
    require_none(freed.schedule().take_unreported(true));
  });
}

int MPIX_Enqueue_send(const void* buf, int count, MPI_Datatype datatype, int dest, int tag,
                      MPI_Comm comm, MPIX_Queue queue, MPI_Request* request) {
  return enqueue(__func__, Role::send, buf, count, datatype, dest, tag, comm, queue, request);
}

int MPIX_Enqueue_recv(void* buf, int count, MPI_Datatype datatype, int source, int tag,
                      MPI_Comm comm, MPIX_Queue queue, MPI_Request* request) {
  return enqueue(__func__, Role::receive, buf, count, datatype, source, tag, comm, queue, request);
}

int MPIX_Enqueue_start(MPIX_Queue queue) {
  return on_queue(__func__, queue,
                  [](TriggerQueue& started, wv::CudaStream stream) { started.start(stream); });
}

int MPIX_Enqueue_wait(MPIX_Queue queue) {
  return on_queue(__func__, queue, [](TriggerQueue& awaited, wv::CudaStream stream) {
    awaited.wait(stream, let_mpi_progress);
    require_none(awaited.schedule().take_unreported(false));
  });
}
