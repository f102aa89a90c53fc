add_executable(gpu_test local_test.cpp main.cpp one_process_test.cpp peer.cpp stalls_test.cpp
                        two_processes_test.cpp)
target_link_libraries(gpu_test PRIVATE mapped_suite test_support)
if(WARPVERBS_HAVE_CUDA)
  add_library(cuda_gpu STATIC cuda_gpu.cpp kernels.cu)
  target_link_libraries(cuda_gpu PUBLIC emulated_gpu wv_world CUDA::cudart_static ${CMAKE_DL_LIBS})
  target_link_libraries(gpu_test PRIVATE cuda_gpu)
else()
  target_sources(gpu_test PRIVATE no_cuda.cpp)
  set_source_files_properties(no_cuda.cpp PROPERTIES COMPILE_DEFINITIONS
                              WARPVERBS_NO_CUDA_REASON="${WARPVERBS_NO_CUDA_REASON}")
endif()

# The tests themselves need no speed, and compile in half the time without it.
set_source_files_properties(local_test.cpp main.cpp one_process_test.cpp peer.cpp
                            stalls_test.cpp two_processes_test.cpp PROPERTIES COMPILE_OPTIONS -O0)

# Some fill the whole GPU, so they take turns.
gtest_discover_tests(gpu_test DISCOVERY_MODE PRE_TEST TEST_PREFIX gpu. NO_PRETTY_VALUES
                     PROPERTIES TIMEOUT 300 LABELS gpu RESOURCE_LOCK gpu)
