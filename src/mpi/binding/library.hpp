// What lives from MPI_Init to MPI_Finalize.
#pragma once

#include <optional>

#include "mpi/engine.hpp"

namespace wv::mpi {

/// Throws an `Error` that says why there is none.
Engine& engine();

/// The calling thread's GPU, or none for `MPIX_STREAM_CPU`.
std::optional<int> gpu_of(void* stream);

/// Lets the program's ordinary MPI operations move while a call of ours blocks.
void let_mpi_progress();

}  // namespace wv::mpi
