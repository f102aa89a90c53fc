// What the benchmarks with two MPI ranks on one GPU share. Everything stays on loopback.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <ctime>
#include <string>
#include <vector>

#include "warpverbs/nic.hpp"

enum class NcclNetwork : std::uint8_t { sockets, verbs };

/// Confines MPI and NCCL to loopback, starts MPI and returns this rank. It must come before any
/// thread starts, and throws unless there are two ranks and a GPU.
int join_ranks(NcclNetwork network);

/// Reports the failure and ends the other rank too. Returns the exit status.
int abort_ranks(const char* program, const char* why);

/// Gives the peer this rank's value, and returns the peer's.
template <class T>
T swap_with(int peer, T value) {
  MPI_Sendrecv_replace(&value, sizeof value, MPI_BYTE, peer, 0, peer, 0, MPI_COMM_WORLD,
                       MPI_STATUS_IGNORE);
  return value;
}

/// Of both ranks' values.
double greatest(double value);
double total(double value);

double milliseconds(clockid_t clock);

/// For a NIC on the roce path.
wv::Settings loopback_settings(int lanes);
std::vector<wv::Queue> connect_queues(wv::Nic& nic, int count, int peer,
                                      const wv::QueueOptions& options = {});
/// Why one of the queues has failed, or nothing.
std::string fault_of(const wv::Nic& nic, const std::vector<wv::Queue>& queues);
