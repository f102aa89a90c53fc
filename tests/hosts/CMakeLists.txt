# Real network namespaces, veth links and nftables. The ranks are tests/world/rank_main.cpp.
find_package(Python3 3.9 COMPONENTS Interpreter)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS scenarios.py)
file(STRINGS scenarios.py definitions REGEX "^def test_")
foreach(definition IN LISTS definitions)
  string(REGEX REPLACE "^def test_([a-z0-9_]+).*" "\\1" scenario "${definition}")
  if(Python3_Interpreter_FOUND)
    add_test(NAME hosts.${scenario}
             COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/run_scenario.py
                     $<TARGET_FILE:world_rank> ${scenario})
  else()
    add_test(NAME hosts.${scenario}
             COMMAND sh -c "echo needs python3; [ \"$WARPVERBS_TEST_REQUIRE_PRIVILEGED\" != 1 ] && exit 77")
  endif()
  set_tests_properties(hosts.${scenario} PROPERTIES TIMEOUT 120 LABELS "hosts;privileged"
                                                    SKIP_RETURN_CODE 77)
endforeach()
