find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)

find_path(ISAL_INCLUDE_DIR isa-l/crc.h REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)
add_library(isal::isal UNKNOWN IMPORTED)
set_target_properties(isal::isal PROPERTIES IMPORTED_LOCATION ${ISAL_LIBRARY}
                                            INTERFACE_INCLUDE_DIRECTORIES ${ISAL_INCLUDE_DIR})

# The verbs path needs the header of rdma-core 34 or later, which has dma-buf.
find_path(IBVERBS_INCLUDE_DIR infiniband/verbs.h)
set(WARPVERBS_HAVE_VERBS "")
if(IBVERBS_INCLUDE_DIR)
  file(STRINGS ${IBVERBS_INCLUDE_DIR}/infiniband/verbs.h has_dma_buf REGEX ibv_reg_dmabuf_mr)
  if(has_dma_buf)
    set(WARPVERBS_HAVE_VERBS ON)
  endif()
endif()
if(NOT WARPVERBS_HAVE_VERBS)
  message(STATUS "warpverbs: the verbs path is off, since it needs libibverbs-dev 34 or later")
endif()

# Optional. The top CMakeLists.txt says what is off without them.
find_package(CLI11 QUIET)
find_package(nlohmann_json QUIET)
set(MPI_CXX_SKIP_MPICXX ON CACHE BOOL "Leave out the C++ bindings that MPI has dropped")
find_package(MPI QUIET COMPONENTS CXX)
if(WARPVERBS_TESTS)
  find_package(GTest CONFIG QUIET)
endif()
