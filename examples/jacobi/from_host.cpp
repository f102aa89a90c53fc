// Host-synchronised, with plain MPI: in every step the CPU waits for the GPU, and then for MPI.
#include <mpi.h>

#include "forms.hpp"

Timing solve_from_host(wv::World& /*world*/, const Domain& domain) {
  Processor& processor = domain.processor;
  const std::size_t bytes = domain.halo * sizeof(double);
  auto* out = processor.allocate_pinned<double>(domain.halo);
  auto* change = processor.allocate_pinned<double>(1);
  // With two, receives can be posted while the GPU may still be reading the last step's.
  double* const inboxes[] = {processor.allocate_pinned<double>(domain.halo),
                             processor.allocate_pinned<double>(domain.halo)};
  std::vector<MPI_Request> requests;

  const auto exchange = [&](int step) {
    double* in = inboxes[step % 2];
    domain.pack(step);
    processor.copy(out, domain.outbox, bytes);
    requests.clear();
    for (const Message& message : domain.messages) {
      if (message.from == kNobody) continue;
      MPI_Irecv(in + message.offset, message.count, MPI_DOUBLE, message.from, message.direction,
                MPI_COMM_WORLD, &requests.emplace_back());
    }
    processor.synchronise();
    for (const Message& message : domain.messages) {
      if (message.to == kNobody) continue;
      MPI_Isend(out + message.offset, message.count, MPI_DOUBLE, message.to, message.direction,
                MPI_COMM_WORLD, &requests.emplace_back());
    }
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
    processor.copy(domain.inbox, in, bytes);
    domain.unpack(step);
  };

  // Zeros make the connections before the clock starts.
  for (int step = 0; step < 4; ++step) exchange(step);
  processor.synchronise();
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();

  int step = 0;
  do {
    for (const int end = step + kStepsInRound; step < end; ++step) {
      exchange(step);
      domain.relax(step);
    }
    processor.copy(change, &domain.cells.progress->change, sizeof *change);
    processor.synchronise();
    MPI_Allreduce(MPI_IN_PLACE, change, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    processor.copy(&domain.cells.progress->change, change, sizeof *change);
    domain.judge();
  } while (step < domain.problem.steps && *change >= domain.problem.tolerance);
  processor.synchronise();
  return {MPI_Wtime() - start, step};
}
