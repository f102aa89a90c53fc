# Half the time in compiling a source goes to the standard library's and GoogleTest's headers, so
# targets with the same flags share one precompiled copy. Much of the rest goes to the same
# templates again and again, so their sources are also compiled several at a time.
set(wv_standard_headers
    <algorithm> <array> <atomic> <chrono> <condition_variable> <deque> <functional> <map> <memory>
    <mutex> <optional> <span> <string> <thread> <unordered_map> <vector> <fmt/format.h>)

# wv_precompile(NAME [GTEST] TARGETS target...). Each target must use wv_headers, and the first
# gives the kind and the flags.
function(wv_precompile name)
  cmake_parse_arguments(arg GTEST "" TARGETS ${ARGN})
  if(WARPVERBS_SANITIZE AND name STREQUAL layers)
    # Off the packets' way, optimising instrumented code takes longer than its tests do.
    foreach(target IN LISTS arg_TARGETS)
      target_compile_options(${target} PRIVATE -O0)
    endforeach()
  endif()
  if(NOT WARPVERBS_PRECOMPILE)
    return()
  endif()
  list(GET arg_TARGETS 0 model)
  set(owner wv_precompiled_${name})
  if(NOT TARGET ${owner})
    set(source ${PROJECT_BINARY_DIR}/precompiled.cpp)
    file(CONFIGURE OUTPUT ${source} CONTENT "int main() {}\n")
    # Programs and libraries are compiled as different kinds of position-independent code.
    get_target_property(kind ${model} TYPE)
    if(kind STREQUAL EXECUTABLE)
      add_executable(${owner} EXCLUDE_FROM_ALL ${source})
    else()
      add_library(${owner} STATIC EXCLUDE_FROM_ALL ${source})
    endif()
    get_target_property(options ${model} COMPILE_OPTIONS)
    set_target_properties(${owner} PROPERTIES COMPILE_OPTIONS "${options}"
                          RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    target_link_libraries(${owner} PRIVATE wv_headers)
    target_precompile_headers(${owner} PRIVATE ${wv_standard_headers})
    if(arg_GTEST)
      target_link_libraries(${owner} PRIVATE GTest::gmock)
      target_precompile_headers(${owner} PRIVATE <gmock/gmock.h>)
    endif()
  endif()

  foreach(target IN LISTS arg_TARGETS)
    target_precompile_headers(${target} REUSE_FROM ${owner})
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
    # g++ takes every source of such a unit for a header.
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
    # A source with flags of its own cannot use it.
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
      get_source_file_property(own ${source} TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
      if(own)
        set_source_files_properties(${source} TARGET_DIRECTORY ${target}
                                    PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
      endif()
    endforeach()
  endforeach()
endfunction()
