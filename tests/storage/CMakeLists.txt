add_library(mock_cufile MODULE mock_cufile.cpp)
target_compile_options(mock_cufile PRIVATE -fno-sanitize=all)  # Like the real one.
set_target_properties(mock_cufile PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

# The suites that begin with Cuda are the others' twins on a real GPU.
add_executable(storage_test controller_test.cpp emulated_rig.cpp faults_test.cpp local_test.cpp
                            remote_test.cpp transfers_test.cpp scene.cpp)
target_link_libraries(storage_test PRIVATE wv_storage emulated_gpu GTest::gmock GTest::gtest_main)
target_compile_options(storage_test PRIVATE -O0)
add_dependencies(storage_test mock_cufile)
set_property(GLOBAL APPEND PROPERTY WARPVERBS_GTEST_PROGRAMS storage_test)

set(discover storage_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
gtest_discover_tests(${discover} TEST_PREFIX storage. TEST_FILTER -Cuda/*:Mounted.*:Alone.*
                     PROPERTIES TIMEOUT 120 LABELS storage)
gtest_discover_tests(${discover} TEST_PREFIX storage. TEST_FILTER Mounted.*
                     PROPERTIES TIMEOUT 120 LABELS privileged)
gtest_discover_tests(${discover} TEST_PREFIX storage. TEST_FILTER Alone.*
                     PROPERTIES TIMEOUT 120 LABELS storage RUN_SERIAL ON)
if(WARPVERBS_HAVE_CUDA)
  target_sources(storage_test PRIVATE cuda_rig.cpp)
  target_include_directories(storage_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(storage_test PRIVATE wv_storage_requests)
  gtest_discover_tests(${discover} TEST_PREFIX gpu.storage. TEST_FILTER Cuda/*
                       PROPERTIES TIMEOUT 300 LABELS gpu RESOURCE_LOCK gpu)
endif()

if(TARGET embedding)
  add_test(NAME storage.EmbeddingExampleGetsEverySumRight
           COMMAND embedding --table-mib 4 --memory-mib 1 --folder ${CMAKE_CURRENT_BINARY_DIR})
  set_tests_properties(storage.EmbeddingExampleGetsEverySumRight PROPERTIES TIMEOUT 120 LABELS storage)
endif()
