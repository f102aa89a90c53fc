if(NOT TARGET warpverbs::mpi)
  return()
endif()

# wv_mpi_test(PROGRAM BINDING LAUNCHER RUN...), where a run is PLACE.GROUP as tests/mpi/run has them.
function(wv_mpi_test program binding launcher)
  add_executable(${program} errors_test.cpp messages_test.cpp requests_test.cpp rig.cpp
                            windows_test.cpp)
  target_link_libraries(${program} PRIVATE ${binding} emulated_gpu GTest::gmock)
  if(WARPVERBS_HAVE_CUDA)
    target_link_libraries(${program} PRIVATE cuda_gpu)
  endif()
  target_compile_options(${program} PRIVATE -O0)
  set_property(GLOBAL APPEND PROPERTY WARPVERBS_GTEST_PROGRAMS ${program})
  foreach(run IN LISTS ARGN)
    string(REPLACE "." ";" words ${run})
    add_test(NAME mpi.${launcher}.${run} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${launcher}
                                                 $<TARGET_FILE:${program}> ${words})
    set_tests_properties(mpi.${launcher}.${run} PROPERTIES TIMEOUT 180 LABELS mpi
                         SKIP_RETURN_CODE 77 PROCESSORS 2)
  endforeach()
endfunction()

set(launcher open_mpi)
if(MPI_CXX_LIB_NAMES MATCHES mpich)
  set(launcher mpich)
endif()
set(runs emulated.working emulated.timeout)
if(NOT WARPVERBS_SANITIZE)
  list(APPEND runs cpu.working cpu.timeout emulated.death)
endif()
wv_mpi_test(mpi_test wv_mpi_binding ${launcher} ${runs})

# The two libraries share no binary interface, so the second needs a build of its own.
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND AND launcher STREQUAL open_mpi AND NOT WARPVERBS_SANITIZE)
  pkg_check_modules(mpich QUIET IMPORTED_TARGET mpich)
  if(mpich_FOUND)
    set_property(TARGET PkgConfig::mpich APPEND PROPERTY INTERFACE_COMPILE_DEFINITIONS
                 MPICH_SKIP_MPICXX)
    wv_mpi_binding(wv_mpich_binding PkgConfig::mpich)
    wv_mpi_test(mpich_test wv_mpich_binding mpich cpu.working cpu.death)
  endif()
endif()
