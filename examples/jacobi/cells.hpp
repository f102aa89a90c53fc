// The arithmetic, a cell at a time. The solver finds u with (26 + 4) u = f + the sum of u over the
// 26 neighbours. It has a fixed order, so every form agrees with the serial one to the bit.
#pragma once

#include <atomic>
#include <cmath>
#include <cstdint>

#include "warpverbs/detail/annotations.hpp"
#include "warpverbs/status.hpp"

inline constexpr double kDiagonal = 30;
/// Convergence is tested after each round.
inline constexpr int kStepsInRound = 10;

/// The right-hand side, f, at a cell of the whole grid.
WV_HOST_DEVICE inline double source(unsigned x, unsigned y, unsigned z) {
  return (x * 73856093U ^ y * 19349663U ^ z * 83492791U) % 1009 + 1;
}

struct Progress {
  double change = 0;  ///< The most that a cell changed in the last step of this round.
  int steps = 0;
  bool converged = false;
  wv::Status status = wv::Status::ok;
};

/// One rank's cube of cells inside a layer of ghost cells, twice: each step reads one copy and
/// writes the other.
struct Cells {
  WV_HOST_DEVICE int count() const { return size * size * size; }
  WV_HOST_DEVICE int padded_count() const { return index(size, size, size) + 1; }
  /// Coordinates run from -1 to `size`.
  WV_HOST_DEVICE int index(int x, int y, int z) const {
    return ((x + 1) * (size + 2) + y + 1) * (size + 2) + z + 1;
  }
  WV_HOST_DEVICE double* before(int step) const { return step % 2 == 0 ? even : odd; }

  WV_HOST_DEVICE void pack(int step, double* outbox, int i) const {
    outbox[i] = before(step)[boundary[i]];
  }
  WV_HOST_DEVICE void unpack(int step, const double* inbox, int i) const {
    before(step)[ghosts[i]] = inbox[i];
  }

  WV_HOST_DEVICE void relax(int step, int cell) const {
    if (progress->converged) return;
    const int x = cell / size / size;
    const int y = cell / size % size;
    const int z = cell % size;
    const double* u = before(step);
    double sum = source(origin[0] + x, origin[1] + y, origin[2] + z);
    WV_UNROLL
    for (int i = 0; i < 27; ++i) {
      if (i != 13) sum += u[index(x + i / 9 - 1, y + i / 3 % 3 - 1, z + i % 3 - 1)];
    }
    const double value = before(step + 1)[index(x, y, z)] = sum / kDiagonal;
    if ((step + 1) % kStepsInRound == 0) note_change(fabs(value - u[index(x, y, z)]));
  }

  /// Ends a round, once `progress->change` is the greatest of all the ranks'.
  WV_HOST_DEVICE void judge() const {
    if (!progress->converged) progress->steps += kStepsInRound;
    if (progress->change < tolerance) progress->converged = true;
    progress->change = 0;
  }

  WV_HOST_DEVICE void note_change(double change) const {
#ifdef __CUDA_ARCH__
    // Numbers that are not negative are in the same order as their bits.
    if (change <= progress->change) return;
    atomicMax(reinterpret_cast<long long*>(&progress->change), __double_as_longlong(change));
#else
    const std::atomic_ref most(progress->change);
    double seen = most;
    while (change > seen && !most.compare_exchange_weak(seen, change)) {
    }
#endif
  }

  int size;
  int origin[3];
  double tolerance;
  double* even;
  double* odd;
  const int* boundary;  ///< For each place in the outbox, the cell that it comes from.
  const int* ghosts;    ///< For each place in the inbox, the cell that it goes to.
  Progress* progress;
};
