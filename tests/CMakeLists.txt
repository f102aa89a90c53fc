include(GoogleTest)

# wv_test(NAME LIBRARY...) builds NAME_test from the calling folder's *_test.cpp files.
function(wv_test name)
  file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  # Optimising GoogleTest's macros takes far longer than running them. A source that needs the
  # speed can ask for it in its COMPILE_OPTIONS.
  target_compile_options(${name}_test PRIVATE -O0)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST TEST_PREFIX ${name}.
                       PROPERTIES TIMEOUT 120 LABELS ${name})
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
if(NOT TARGET warpverbs_cli)
  list(REMOVE_ITEM folders ${CMAKE_CURRENT_SOURCE_DIR}/cli/CMakeLists.txt)
endif()
foreach(list IN LISTS folders)
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
