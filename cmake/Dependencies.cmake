find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)

find_path(ISAL_INCLUDE_DIR isa-l/crc.h REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)
add_library(isal::isal UNKNOWN IMPORTED)
set_target_properties(isal::isal PROPERTIES IMPORTED_LOCATION ${ISAL_LIBRARY}
                                            INTERFACE_INCLUDE_DIRECTORIES ${ISAL_INCLUDE_DIR})

# Optional. The top CMakeLists.txt says what is off without them.
find_package(CLI11 QUIET)
find_package(nlohmann_json QUIET)
set(MPI_CXX_SKIP_MPICXX ON CACHE BOOL "Leave out the C++ bindings that MPI has dropped")
find_package(MPI QUIET COMPONENTS CXX)
if(WARPVERBS_TESTS)
  find_package(GTest CONFIG QUIET)
endif()
