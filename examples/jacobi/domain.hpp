// One rank's part of the problem, and what it exchanges with its neighbours.
#pragma once

#include <array>
#include <vector>

#include "cells.hpp"
#include "common/processor.hpp"

inline constexpr int kNobody = -1;

struct Problem {
  std::array<int, 3> ranks;  ///< Along each axis.
  int size;                  ///< Cells along an edge of each rank's cube.
  bool walls;                ///< Outside the grid u is zero. Otherwise the grid wraps round.
  int steps;                 ///< The most. A multiple of `kStepsInRound`.
  double tolerance;
};

/// A face, an edge or a corner. Every rank sends its own one way, and gets one from the other.
struct Message {
  int direction;  ///< From 0 to 26.
  int to;         ///< A rank, or `kNobody`.
  int from;
  int offset;  ///< In the outbox and in the inbox.
  int count;
};

struct Domain {
  Domain(Processor& where, const Problem& what, int rank);

  /// Makes u zero again.
  void restart() const;
  /// Without the ghost cells.
  std::vector<double> solution() const;

  // Each is one kernel on the processor's stream.
  void pack(int step) const;
  void unpack(int step) const;
  void relax(int step) const;
  void judge() const;

  Processor& processor;
  Problem problem;
  std::vector<Message> messages;
  int halo = 0;  ///< Numbers in all of them.
  double* outbox = nullptr;
  double* inbox = nullptr;
  Cells cells{};
};

struct Solution {
  std::vector<double> values;
  int steps = 0;
  bool operator==(const Solution&) const = default;
};

/// Solves the whole problem on one CPU thread, and returns the cube at `origin`.
Solution solve_serially(const Problem& problem, const int* origin);
