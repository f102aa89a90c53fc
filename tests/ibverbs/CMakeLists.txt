if(NOT TARGET wv_ibverbs)
  return()
endif()

wv_test(ibverbs wv_ibverbs_objects emulated_gpu many_cores)
target_sources(ibverbs_test PRIVATE emulated_memory.cpp)
if(WARPVERBS_SANITIZE STREQUAL thread)
  set_source_files_properties(process_test.cpp PROPERTIES
                              COMPILE_OPTIONS -DWARPVERBS_TEST_THREAD_SANITIZER)
endif()
if(WARPVERBS_SANITIZE)
  return()
endif()

if(WARPVERBS_HAVE_CUDA)
  add_executable(ibverbs_gpu_test gpu_test.cpp cuda_memory.cpp)
  target_include_directories(ibverbs_gpu_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(ibverbs_gpu_test PRIVATE wv_ibverbs CUDA::cudart_static GTest::gtest_main)
  target_compile_options(ibverbs_gpu_test PRIVATE -O0)
  gtest_discover_tests(ibverbs_gpu_test DISCOVERY_MODE PRE_TEST TEST_PREFIX gpu.ibverbs.
                       PROPERTIES TIMEOUT 120 LABELS gpu RESOURCE_LOCK gpu)
endif()

# pyverbs is built for the system's own Python.
if(TARGET warpverbs_cli AND EXISTS /usr/bin/python3)
  add_test(NAME ibverbs.RdmaCoresOwnSuitePasses
           COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/rdma_core_suite.py
                   ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/docs/verbs-support.md)
  add_test(NAME ibverbs.HasEverySymbolOfTheSystemsLibrary
           COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/symbols.py
                   $<TARGET_FILE_DIR:wv_ibverbs>)
  set_tests_properties(ibverbs.RdmaCoresOwnSuitePasses ibverbs.HasEverySymbolOfTheSystemsLibrary
                       PROPERTIES TIMEOUT 300 LABELS ibverbs SKIP_RETURN_CODE 77)
endif()
