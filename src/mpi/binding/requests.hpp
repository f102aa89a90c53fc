// The MPI_Request of an enqueued operation is a generalized request. MPI would need another thread
// to complete it, so the calls that wait and test do that themselves, just before MPI looks.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <memory>

#include "mpi/binding/context.hpp"
#include "mpi/trigger_queue.hpp"

namespace wv::mpi {

struct Enqueued {
  std::shared_ptr<Transfer> transfer;
  std::shared_ptr<TriggerQueue> queue;
  std::shared_ptr<Context> context;
  std::uint64_t starts_before = 0;
  int source = MPI_PROC_NULL;  ///< As the status gives them.
  int tag = MPI_ANY_TAG;
};

MPI_Request make_request(Enqueued operation);

}  // namespace wv::mpi
