include(GoogleTest)

# Optimising the library again for each test would double the time of the build.
add_link_options($<$<CXX_COMPILER_ID:GNU>:-fno-lto>)

# wv_test(NAME LIBRARY... [PRIVILEGED FILTER]) builds NAME_test from the calling folder's
# *_test.cpp files. The tests that match FILTER need root, and are labelled so.
function(wv_test name)
  cmake_parse_arguments(arg "" PRIVILEGED "" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE ${arg_UNPARSED_ARGUMENTS} GTest::gmock
                                             GTest::gtest_main)
  # Optimising GoogleTest's macros takes far longer than running them. A source that needs the
  # speed can ask for it in its COMPILE_OPTIONS.
  target_compile_options(${name}_test PRIVATE -O0)
  set_property(GLOBAL APPEND PROPERTY WARPVERBS_GTEST_PROGRAMS ${name}_test)
  set(discover ${name}_test DISCOVERY_MODE PRE_TEST TEST_PREFIX ${name}.)
  if(arg_PRIVILEGED)
    gtest_discover_tests(${discover} TEST_FILTER ${arg_PRIVILEGED}
                         PROPERTIES TIMEOUT 120 LABELS privileged)
    list(APPEND discover TEST_FILTER -${arg_PRIVILEGED})
  endif()
  gtest_discover_tests(${discover} PROPERTIES TIMEOUT 120 LABELS ${name})
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
if(NOT TARGET warpverbs_cli)
  list(REMOVE_ITEM folders ${CMAKE_CURRENT_SOURCE_DIR}/cli/CMakeLists.txt)
endif()
if(WARPVERBS_SANITIZE)  # It has no CUDA, so these could only skip.
  list(REMOVE_ITEM folders ${CMAKE_CURRENT_SOURCE_DIR}/gpu/CMakeLists.txt)
endif()
if(WARPVERBS_SANITIZE STREQUAL thread)  # These have one thread.
  list(FILTER folders EXCLUDE REGEX "/(cm|sim|transport|wire)/CMakeLists.txt$")
endif()
foreach(list IN LISTS folders)
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

get_property(programs GLOBAL PROPERTY WARPVERBS_GTEST_PROGRAMS)
wv_precompile(tests GTEST TARGETS ${programs})
wv_precompile(test_support GTEST TARGETS test_support)
