// Stream-triggered: the CPU enqueues the whole solve, and sleeps until it ends. The GPU tests
// convergence, and from then on its kernels leave the cells alone.
#include <stdexcept>

#include "forms.hpp"
#include "warpverbs/collectives.hpp"
#include "warpverbs/mpix.h"

namespace {

int mpi_rank(int rank) { return rank == kNobody ? MPI_PROC_NULL : rank; }

/// MPI's default error handler ends the job, with the cause, if any of these calls fails.
void enqueue_exchange(const Domain& domain, MPIX_Queue queue, int step) {
  domain.pack(step);
  for (const Message& message : domain.messages) {
    MPIX_Enqueue_recv(domain.inbox + message.offset, message.count, MPI_DOUBLE,
                      mpi_rank(message.from), message.direction, MPI_COMM_WORLD, queue, nullptr);
    MPIX_Enqueue_send(domain.outbox + message.offset, message.count, MPI_DOUBLE,
                      mpi_rank(message.to), message.direction, MPI_COMM_WORLD, queue, nullptr);
  }
  MPIX_Enqueue_start(queue);
  MPIX_Enqueue_wait(queue);
  domain.unpack(step);
}

void enqueue_all_reduce(const Domain& domain, wv::Collectives& collectives) {
  double* change = &domain.cells.progress->change;
  if (domain.processor.on_gpu()) {
    collectives.all_reduce(domain.processor.stream(), change, change, 1, wv::Reduction::max);
  } else {
    collectives.all_reduce(change, change, 1, wv::Reduction::max);
  }
}

}  // namespace

Timing solve_from_stream(wv::World& world, const Domain& domain) {
  const Processor& processor = domain.processor;
  wv::Collectives collectives(
      world, {.memory = processor.on_gpu() ? wv::MemoryKind::gpu : wv::MemoryKind::host});
  MPIX_Queue queue = MPIX_QUEUE_NULL;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  MPIX_Create_queue(processor.on_gpu() ? processor.stream() : MPIX_STREAM_CPU, &queue);

  // Zeros make the connections before the clock starts.
  for (int step = 0; step < 4; ++step) enqueue_exchange(domain, queue, step);
  enqueue_all_reduce(domain, collectives);
  processor.synchronise();
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();

  for (int step = 0; step < domain.problem.steps; ++step) {
    enqueue_exchange(domain, queue, step);
    domain.relax(step);
    if ((step + 1) % kStepsInRound != 0) continue;
    enqueue_all_reduce(domain, collectives);
    domain.judge();
  }
  processor.sleep_until_done();

  const Timing timing{MPI_Wtime() - start, domain.problem.steps};
  MPIX_Free_queue(queue);
  if (collectives.status() != wv::Status::ok) {
    throw std::runtime_error(wv::describe(collectives.status()));
  }
  return timing;
}
