#include "mpi/binding/datatype.hpp"

#include <mutex>
#include <vector>

#include "mpi/binding/errors.hpp"
#include "mpi/shape.hpp"

namespace wv::mpi {
namespace {

using gpu::Strided;

constexpr int kDeepestNesting = 64;

/// One element, from address zero.
struct Element {
  Strided memory;
  std::int64_t extent = 0;
};

struct Envelope {
  explicit Envelope(MPI_Datatype type) {
    if (PMPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner) != MPI_SUCCESS) {
      refuse(MPI_ERR_TYPE, "the datatype is invalid, or was made with large counts");
    }
  }

  bool is_predefined() const {
    return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_REAL ||
           combiner == MPI_COMBINER_F90_COMPLEX || combiner == MPI_COMBINER_F90_INTEGER;
  }

  int integers = 0;
  int addresses = 0;
  int types = 0;
  int combiner = MPI_COMBINER_NAMED;
};

/// The arguments of the call that made a type from one other.
struct Contents {
  Contents(MPI_Datatype type, const Envelope& envelope)
      : integers(envelope.integers + 1), addresses(envelope.addresses + 1) {
    PMPI_Type_get_contents(type, envelope.integers, envelope.addresses, 1, integers.data(),
                           addresses.data(), &inner);
    owns_inner = !Envelope(inner).is_predefined();
  }
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;
  ~Contents() {
    if (owns_inner) PMPI_Type_free(&inner);
  }

  std::vector<int> integers;
  std::vector<MPI_Aint> addresses;
  MPI_Datatype inner = MPI_DATATYPE_NULL;
  bool owns_inner = false;
};

void require_supported(int combiner) {
  const char* maker = nullptr;
  switch (combiner) {
    case MPI_COMBINER_DUP:
    case MPI_COMBINER_RESIZED:
    case MPI_COMBINER_CONTIGUOUS:
    case MPI_COMBINER_VECTOR:
    case MPI_COMBINER_HVECTOR:
    case MPI_COMBINER_SUBARRAY:
      return;
    case MPI_COMBINER_STRUCT:
      maker = "struct";
      break;
    case MPI_COMBINER_DARRAY:
      maker = "darray";
      break;
    default:
      maker = "indexed";
  }
  refuse(MPI_ERR_TYPE, "{} datatypes are not supported; use contiguous, vector or subarray ones",
         maker);
}

Strided predefined(MPI_Datatype type) {
  int size = 0;
  MPI_Aint lowest = 0;
  MPI_Aint length = 0;
  PMPI_Type_size(type, &size);
  PMPI_Type_get_true_extent(type, &lowest, &length);
  if (length != size) refuse(MPI_ERR_TYPE, "a pair datatype with a gap is not supported");
  return Strided::dense(nullptr, static_cast<std::uint32_t>(size));
}

/// The arguments are the count of dimensions, the sizes, subsizes and starts, and the order.
Strided subarray(const Element& inner, const std::vector<int>& arguments) {
  const int count = arguments[0];
  Strided memory = inner.memory;
  std::int64_t stride = inner.extent;
  for (int level = 0; level < count; ++level) {
    const int at = 1 + (arguments[1 + 3 * count] == MPI_ORDER_C ? count - 1 - level : level);
    memory = repeat(memory, arguments[at + count], stride);
    memory.address += arguments[at + 2 * count] * stride;
    stride *= arguments[at];
  }
  return memory;
}

// NOLINTNEXTLINE(misc-no-recursion)
Element decode(MPI_Datatype type, const Envelope& envelope, int depth) {
  MPI_Aint lowest = 0;
  MPI_Aint extent = 0;
  PMPI_Type_get_extent(type, &lowest, &extent);
  if (envelope.is_predefined()) return {predefined(type), extent};
  require_supported(envelope.combiner);
  if (depth == kDeepestNesting) {
    refuse(MPI_ERR_TYPE, "the datatype is nested more than {} deep", kDeepestNesting);
  }
  const Contents contents(type, envelope);
  const Element inner = decode(contents.inner, Envelope(contents.inner), depth + 1);
  const std::vector<int>& numbers = contents.integers;
  const auto blocks = [&](std::int64_t stride) {
    return repeat(repeat(inner.memory, numbers[1], inner.extent), numbers[0], stride);
  };
  switch (envelope.combiner) {
    case MPI_COMBINER_CONTIGUOUS:
      return {repeat(inner.memory, numbers[0], inner.extent), extent};
    case MPI_COMBINER_VECTOR:
      return {blocks(numbers[2] * inner.extent), extent};
    case MPI_COMBINER_HVECTOR:
      return {blocks(contents.addresses[0]), extent};
    case MPI_COMBINER_SUBARRAY:
      return {subarray(inner, numbers), extent};
    default:
      return {inner.memory, extent};
  }
}

int forget_element(MPI_Datatype /*type*/, int /*keyval*/, void* value, void* /*state*/) {
  delete static_cast<Element*>(value);
  return MPI_SUCCESS;
}

/// A derived type keeps its decoding as an attribute, which goes when it is freed.
Element element_of(MPI_Datatype datatype) {
  const Envelope envelope(datatype);
  if (envelope.is_predefined()) return decode(datatype, envelope, 0);
  static std::mutex mutex;
  static int element_key = MPI_KEYVAL_INVALID;
  const std::scoped_lock lock(mutex);
  if (element_key == MPI_KEYVAL_INVALID) {
    PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, forget_element, &element_key, nullptr);
  }
  Element* known = nullptr;
  int found = 0;
  PMPI_Type_get_attr(datatype, element_key, &known, &found);
  if (found != 0) return *known;
  const Element element = decode(datatype, envelope, 0);
  PMPI_Type_set_attr(datatype, element_key, new Element(element));
  return element;
}

}  // namespace

Strided memory_of(std::uint64_t address, int count, MPI_Datatype datatype) {
  if (count < 0) refuse(MPI_ERR_COUNT, "the count is {}", count);
  if (datatype == MPI_DATATYPE_NULL) refuse(MPI_ERR_TYPE, "the datatype is MPI_DATATYPE_NULL");
  const Element element = blaming(MPI_ERR_TYPE, [&] { return element_of(datatype); });
  Strided memory =
      blaming(MPI_ERR_COUNT, [&] { return repeat(element.memory, count, element.extent); });
  memory.address += address;
  return memory;
}

}  // namespace wv::mpi
