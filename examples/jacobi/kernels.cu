// The kernels of the two forms that launch some for each step. Without a GPU they are loops.
#include "domain.hpp"

#ifdef __CUDACC__
#include "common/cuda.hpp"
#endif

namespace {

#ifdef __CUDACC__
template <class Body>
__global__ void each(int count, Body body) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) body(i);
}
#endif

template <class Body>
void for_each([[maybe_unused]] const Processor& processor, int count, const Body& body) {
#ifdef __CUDACC__
  if (processor.on_gpu()) {
    each<<<(count + 255) / 256, 256, 0, processor.stream()>>>(count, body);
    return check(cudaGetLastError());
  }
#endif
  for (int i = 0; i < count; ++i) body(i);
}

}  // namespace

void Domain::pack(int step) const {
  const Cells own = cells;
  double* to = outbox;
  for_each(processor, halo, [=] WV_HOST_DEVICE(int i) { own.pack(step, to, i); });
}

void Domain::unpack(int step) const {
  const Cells own = cells;
  const double* from = inbox;
  for_each(processor, halo, [=] WV_HOST_DEVICE(int i) { own.unpack(step, from, i); });
}

void Domain::relax(int step) const {
  const Cells own = cells;
  for_each(processor, cells.count(), [=] WV_HOST_DEVICE(int i) { own.relax(step, i); });
}

void Domain::judge() const {
  const Cells own = cells;
  for_each(processor, 1, [=] WV_HOST_DEVICE(int /*i*/) { own.judge(); });
}
