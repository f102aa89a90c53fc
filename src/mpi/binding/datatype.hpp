#pragma once

#include <mpi.h>

#include <cstdint>

#include "gpu/strided.hpp"

namespace wv::mpi {

/// The bytes that a buffer's three arguments name. Throws for a datatype that is not supported.
gpu::Strided memory_of(std::uint64_t address, int count, MPI_Datatype datatype);

inline gpu::Strided memory_of(const void* buffer, int count, MPI_Datatype datatype) {
  return memory_of(reinterpret_cast<std::uint64_t>(buffer), count, datatype);
}

}  // namespace wv::mpi
