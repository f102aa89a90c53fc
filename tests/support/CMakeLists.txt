# Objects, not an archive: nothing refers to the suites, and they must still be linked.
add_library(test_support OBJECT collectives.cpp emulated_gpu.cpp scenarios.cpp script.cpp side.cpp statuses.cpp
                                streams.cpp                                transfers.cpp)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_support PUBLIC wv_world GTest::gmock)
