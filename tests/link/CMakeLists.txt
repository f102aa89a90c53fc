wv_test(link wv_link)

# These tests leave their process in a new network namespace, so they have a program of their own.
add_executable(link_kernel_test kernel_checks.cpp)
target_include_directories(link_kernel_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(link_kernel_test PRIVATE wv_link GTest::gmock GTest::gtest_main)
gtest_discover_tests(link_kernel_test DISCOVERY_MODE PRE_TEST TEST_PREFIX link.
                     PROPERTIES TIMEOUT 120 LABELS privileged)
