# Real network namespaces, veth links and nftables.
find_package(Python3 3.9 COMPONENTS Interpreter)

# wv_scenarios(MODULE PROGRAM) makes a test of each function of MODULE.py, whose ranks are PROGRAM.
function(wv_scenarios module program)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${module}.py)
  file(STRINGS ${module}.py definitions REGEX "^def test_")
  foreach(definition IN LISTS definitions)
    string(REGEX REPLACE "^def test_([a-z0-9_]+).*" "\\1" scenario "${definition}")
    if(Python3_Interpreter_FOUND)
      add_test(NAME hosts.${scenario}
               COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/run_scenario.py
                       $<TARGET_FILE:${program}> ${module} ${scenario})
    else()
      add_test(NAME hosts.${scenario}
               COMMAND sh -c "echo needs python3; [ \"$WARPVERBS_TEST_REQUIRE_PRIVILEGED\" != 1 ] && exit 77")
    endif()
    set_tests_properties(hosts.${scenario} PROPERTIES TIMEOUT 120 LABELS "hosts;privileged"
                                                      SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

wv_scenarios(scenarios world_rank)
wv_scenarios(traffic flows)
