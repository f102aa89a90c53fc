// Every rank runs every test, on the kind of queue that the command line names.
#pragma once

#include <gmock/gmock.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "support/gpu.hpp"
#include "support/pattern.hpp"
#include "warpverbs/mpix.h"

namespace wv::test {

using Bytes = std::vector<std::byte>;

/// Set by `main`. A CPU queue's memory is the emulated GPU's host memory.
struct Place {
  Gpu* gpu = nullptr;
  MemoryKind memory = MemoryKind::host;
};
Place& place();

inline Bytes pattern(std::size_t size, std::uint64_t seed) {
  Bytes bytes(size);
  fill_on_cpu(bytes.data(), size, seed);
  return bytes;
}

struct Buffer {
  explicit Buffer(std::size_t length, std::uint64_t seed = kPoison,
                  MemoryKind kind = place().memory)
      : bytes(place().gpu->allocate(kind, length + 1)), size(length) {
    if (size != 0) place().gpu->fill(kind, bytes, size, seed);
  }

  Bytes read() const {
    Bytes copy(size);
    if (size != 0) place().gpu->download(copy.data(), bytes, size);
    return copy;
  }

  testing::AssertionResult holds(const Bytes& expected) const;
  testing::AssertionResult holds(std::uint64_t seed) const { return holds(pattern(size, seed)); }

  std::byte* bytes;
  std::size_t size;
};

/// `count` elements of a datatype, from a byte offset.
struct Layout {
  MPI_Datatype type;
  int count = 1;
  std::size_t offset = 0;
};

/// What a message should do, as MPI's own packing has it.
void copy_as_mpi(Bytes& to, const Layout& there, const Bytes& from, const Layout& here);

/// The code is of that class, and its text has those words.
testing::AssertionResult is_error(int code, int error_class, const std::string& words);
testing::AssertionResult is_ok(int code);

inline void expect_ok(int code, const char* file, int line) {
  if (const testing::AssertionResult result = is_ok(code); !result) {
    ADD_FAILURE_AT(file, line) << result.message();
  }
}
#define OK(call) wv::test::expect_ok(call, __FILE__, __LINE__)

/// A communicator that returns its errors, and a queue.
class Rig : public testing::Test {
 protected:
  Rig();
  ~Rig() override;

  static bool has_streams() { return place().memory == MemoryKind::gpu; }
  static void* make_stream() {
    return has_streams() ? place().gpu->make_stream() : MPIX_STREAM_CPU;
  }
  static void finish(void* which);
  /// In stream order, each word of `to` becomes that of `from` plus one.
  void add_one(const Buffer& to, const Buffer& from) const;

  int send(const Buffer& from, int to, int tag, MPI_Request* request = nullptr) const {
    return MPIX_Enqueue_send(from.bytes, static_cast<int>(from.size), MPI_BYTE, to, tag, comm,
                             queue, request);
  }
  int receive(const Buffer& to, int from, int tag, MPI_Request* request = nullptr) const {
    return MPIX_Enqueue_recv(to.bytes, static_cast<int>(to.size), MPI_BYTE, from, tag, comm, queue,
                             request);
  }
  /// Starts, waits and synchronises the stream.
  void run() const;

  /// Commits what `make` puts in its argument.
  template <class Make>
  MPI_Datatype type_from(const Make& make) {
    MPI_Datatype& type = types_.emplace_back();
    make(&type);
    MPI_Type_commit(&type);
    return type;
  }

  MPI_Datatype vector(int count, int length, int stride, MPI_Datatype inner) {
    return type_from([&](auto* type) { MPI_Type_vector(count, length, stride, inner, type); });
  }

  MPI_Datatype subarray(const std::vector<int>& sizes, const std::vector<int>& lengths,
                        const std::vector<int>& starts, int order, MPI_Datatype inner) {
    return type_from([&](auto* type) {
      MPI_Type_create_subarray(static_cast<int>(sizes.size()), sizes.data(), lengths.data(),
                               starts.data(), order, inner, type);
    });
  }

  /// Another for each rank and number.
  static std::uint64_t seed_of(int owner, int number = 0) { return 1 + owner + 16 * number; }

  MPI_Comm comm = MPI_COMM_NULL;
  int rank = 0;
  int ranks = 0;
  int left = 0;
  int right = 0;
  void* stream = make_stream();
  MPIX_Queue queue = MPIX_QUEUE_NULL;

 private:
  std::deque<MPI_Datatype> types_;
};

}  // namespace wv::test
