if(NOT TARGET warpverbs::mpi)
  return()
endif()

# wv_mpi_test(PROGRAM BINDING LAUNCHER RUN...), where a run is PLACE.GROUP as tests/mpi/run has them.
function(wv_mpi_test program binding launcher)
  add_executable(${program} errors_test.cpp messages_test.cpp rig.cpp windows_test.cpp)
  target_link_libraries(${program} PRIVATE ${binding} wv_mpi emulated_gpu GTest::gmock)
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
wv_mpi_test(mpi_test warpverbs::mpi ${launcher} cpu.working emulated.working cpu.timeout
            emulated.timeout emulated.death)
