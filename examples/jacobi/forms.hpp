// The three forms of the solver. Each is collective, starts from u = 0, and leaves u in the domain.
#pragma once

#include "domain.hpp"

struct Timing {
  double seconds;
  int steps;  ///< That were run.
};

Timing solve_from_host(wv::World& world, const Domain& domain);
Timing solve_from_stream(wv::World& world, const Domain& domain);
Timing solve_from_kernel(wv::World& world, const Domain& domain);
