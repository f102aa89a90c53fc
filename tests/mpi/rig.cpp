// Usage: mpirun ... mpi_test cpu|emulated|cuda [GoogleTest's options]
#include "mpi/rig.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string_view>

#include "gpu/cuda_gpu.hpp"
#include "mpi/engine.hpp"
#include "support/emulated_gpu.hpp"

namespace wv::test {
namespace {

std::string text_of(int code) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return text.data();
}

}  // namespace

Place& place() {
  static Place instance;
  return instance;
}

testing::AssertionResult Buffer::holds(const Bytes& expected) const {
  const Bytes found = read();
  if (found.size() == expected.size() &&
      (size == 0 || std::memcmp(found.data(), expected.data(), size) == 0)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "byte " << std::ranges::mismatch(found, expected).in1 - found.begin() << " of " << size
         << " differs";
}

void copy_as_mpi(Bytes& to, const Layout& there, const Bytes& from, const Layout& here) {
  MPI_Sendrecv(from.data() + here.offset, here.count, here.type, 0, 0, to.data() + there.offset,
               there.count, there.type, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

testing::AssertionResult is_error(int code, int error_class, const std::string& words) {
  int found = 0;
  MPI_Error_class(code, &found);
  return testing::AssertionResult(found == error_class &&
                                  text_of(code).find(words) != std::string::npos)
         << "class " << found << ": " << text_of(code);
}

testing::AssertionResult is_ok(int code) {
  return code == MPI_SUCCESS ? testing::AssertionSuccess()
                             : testing::AssertionFailure() << text_of(code);
}

Rig::Rig() {
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &ranks);
  left = (rank + ranks - 1) % ranks;
  right = (rank + 1) % ranks;
  OK(MPIX_Create_queue(stream, &queue));
}

Rig::~Rig() {
  finish(stream);
  if (queue != MPIX_QUEUE_NULL) OK(MPIX_Free_queue(queue));
  for (MPI_Datatype& type : types_) MPI_Type_free(&type);
  MPI_Comm_free(&comm);
}

void Rig::finish(void* which) {
  if (has_streams()) place().gpu->finish(static_cast<CudaStream>(which));
}

void Rig::add_one(const Buffer& to, const Buffer& from) const {
  const auto span_of = [](const Buffer& buffer) {
    return Span(reinterpret_cast<std::uint64_t>(buffer.bytes), buffer.size, 0, place().memory);
  };
  if (has_streams()) {
    return place().gpu->add_one(static_cast<CudaStream>(stream), span_of(to), span_of(from));
  }
  for (std::size_t i = 0; i < from.size / 8; ++i) {
    span_of(to).data<std::uint64_t>()[i] = span_of(from).data<std::uint64_t>()[i] + 1;
  }
}

void Rig::run() const {
  OK(MPIX_Enqueue_start(queue));
  OK(MPIX_Enqueue_wait(queue));
  finish(stream);
}

}  // namespace wv::test

int main(int count, char** arguments) {
  using namespace wv::test;
  testing::InitGoogleTest(&count, arguments);
  const std::string_view where = count == 2 ? arguments[1] : "";
  std::unique_ptr<Gpu> gpu;
  std::string why_not = "name one of cpu, emulated and cuda";
  if (where == "cuda") {
#if WARPVERBS_HAVE_CUDA
    gpu = open_cuda_gpu(why_not);
#else
    why_not = "this build has no CUDA";
#endif
  } else if (where == "cpu" || where == "emulated") {
    auto emulated = std::make_unique<EmulatedGpu>();
    if (where == "emulated") wv::mpi::use_platform(emulated->platform());
    gpu = std::move(emulated);
  }
  if (!gpu) {
    std::fprintf(stderr, "%s\n", why_not.c_str());
    return 2;
  }
  place() = {gpu.get(), where == "cpu" ? wv::MemoryKind::host : wv::MemoryKind::gpu};

  MPI_Init(&count, &arguments);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const int result = RUN_ALL_TESTS();
  MPI_Finalize();
  return result;
}
